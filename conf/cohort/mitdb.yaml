# Six heart rhythms, in windows of one ECG lead.
name: mitdb
credit: Moody and Mark 2001, MIT-BIH Arrhythmia Database, PhysioNet, doi:10.13026/C2F305
licence: ODC-By 1.0
root: data/mitdb
files: "{subject}.hea"
same_subject: {"202": "201"}
reader: wfdb
label: annotations
channels: [MLII]
fallback: {MLII: V5}  # the paced records 102 and 104 have no MLII
sensors:
  ecg: {channels: "*", kind: bipolar}
rate: 300
window: 5
hop: null
stretch: null
balance: null
labels: [N, AFIB, P, B, AFL, IVR]
exclude: []
