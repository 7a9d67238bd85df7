# The private cohort of the spiral paper, for those who hold it: one folder a class, one file a subject.
name: biodarw
credit: BIODARW, Donostia University Hospital
licence: private
root: data/biodarw
files: ["{label}/{subject}.svc", "{label}/{subject}.txt", "{label}/{subject}.csv"]
reader: table
columns: [x, y, t, status, azimuth, altitude, pressure]
channels: [x, y]
units: tablet units
time: t
time_unit: ms
pen: status
drawing: true
positive: ET
rate: 100
prepare: [centre]
window: null
hop: null
stretch: null
balance: null
labels: null
exclude: []
