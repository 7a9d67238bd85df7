# The force under both feet in walking: Parkinson's patients and controls, from three studies.
name: gaitpdb
credit: Hausdorff et al., Gait in Parkinson's Disease, PhysioNet
licence: See the database's page on PhysioNet
root: data/gaitpdb
files: "{site:2}{label:2}{number}_01.txt"
subject: "{site}{label}{number}"
rename: {Co: control, Pt: parkinson}
columns: [t, left_1, left_2, left_3, left_4, left_5, left_6, left_7, left_8,
          right_1, right_2, right_3, right_4, right_5, right_6, right_7, right_8, total_left, total_right]
channels: [left_1, left_2, left_3, left_4, left_5, left_6, left_7, left_8,
           right_1, right_2, right_3, right_4, right_5, right_6, right_7, right_8]
units: "N"
sensors:
  left: {channels: "left_*", mirror: right}
  right: "right_*"
bounds: {"*": [0, null]}
time: t
time_unit: s
positive: parkinson
rate: 100
window: null
hop: null
stretch: null
balance: null
labels: null
exclude: []
