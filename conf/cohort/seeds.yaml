# The geometry of kernels of three varieties of wheat.
name: seeds
credit: Seeds, UCI Machine Learning Repository
licence: CC BY 4.0
root: data/seeds
files: seeds_dataset.txt
reader: features
options: {delimiter: whitespace}  # some tabs are doubled
columns: [area, perimeter, compactness, length, width, asymmetry, groove_length, variety]
label: variety
balance: null
labels: null
exclude: []
