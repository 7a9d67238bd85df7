# Electrical impedance of six kinds of breast tissue.
name: breast_tissue
credit: Breast Tissue, UCI Machine Learning Repository
licence: CC BY 4.0
root: data/breast_tissue
files: BreastTissue.xls
reader: features
options: {sheet: Data}
recording: "Case #"
label: Class
balance: null
labels: null
exclude: []
