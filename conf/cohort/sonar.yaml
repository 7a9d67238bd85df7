# Sonar echoes of mines (M) and rocks (R) in 60 bands.
name: sonar
credit: Connectionist Bench (Sonar), UCI Machine Learning Repository
licence: CC BY 4.0
root: data/sonar
files: sonar.csv
reader: features
label: 61  # without a header, columns are numbered from 1
positive: M
balance: null
labels: null
exclude: []
