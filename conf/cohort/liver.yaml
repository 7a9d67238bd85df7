# Blood tests of liver patients and others. Rows with an empty cell are left out.
name: liver
credit: Indian Liver Patient Dataset, UCI Machine Learning Repository
licence: CC BY 4.0
root: data/liver
files: ilpd.csv
reader: features
options: {categories: {Gender: [Female, Male]}}
label: Label
rename: {"1": patient, "2": other}
positive: patient
balance: null
labels: null
exclude: []
