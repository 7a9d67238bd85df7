# Tablet spirals of controls and Parkinson's patients.
name: uci_spiral
credit: Isenkul, Sakar and Kursun 2014, UCI Machine Learning Repository, doi:10.24432/C5Q01S
licence: CC BY 4.0
root: data/uci_spiral
files: "**/{label}/{subject}.txt"
reader: table
columns: [x, y, z, pressure, grip, t, test]
where: {test: 0}  # 0 static spiral, 1 dynamic spiral, 2 circling a point
channels: [x, y]
units: px
time: t
time_unit: ms
drawing: true
positive: parkinson
rate: 50  # four samples a cycle of the fastest tremor
prepare: [centre]
window: null
hop: null
stretch: null
balance: null
labels: null
exclude: []
