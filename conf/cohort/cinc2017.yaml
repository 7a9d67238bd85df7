# Single-lead ECGs: normal (N), atrial fibrillation (A), another rhythm (O) and noise (~). No subject ids.
name: cinc2017
credit: Clifford et al. 2017, PhysioNet/CinC Challenge, doi:10.13026/d3hm-sf11
licence: ODC-By 1.0
root: data/cinc2017
files: "{recording}.hea"
manifest: {file: labels.csv, columns: [recording, label]}
reader: wfdb
channels: [ECG]
sensors:
  ecg: {channels: "*", kind: bipolar}
rate: 300
window: null
hop: null
stretch: null
balance: null
labels: null
exclude: []
