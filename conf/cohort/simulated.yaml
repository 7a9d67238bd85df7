# 24 tremor and 27 control spirals that imfsynth makes up. No result on them is evidence.
name: simulated
simulated: true
credit: Simulated by imfsynth; no person drew these spirals
root: data/simulated
files: "{label}/{subject}.csv"
reader: table
channels: [x, y]
units: 0.01 mm
time: t
time_unit: ms
drawing: true
positive: tremor
rate: 100
prepare: [centre]
window: null
hop: null
stretch: null
balance: null
labels: null
exclude: []
