# Four measurements of three species of iris.
name: iris
credit: Iris, UCI Machine Learning Repository
licence: CC BY 4.0
root: data/iris
files: iris.csv
reader: features
columns: [sepal_length, sepal_width, petal_length, petal_width, species]
units: cm
label: species
balance: null
labels: null
exclude: []
