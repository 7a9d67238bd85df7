# Motion of both wrists with the arms held out: essential tremor and healthy.
name: pads
credit: Varghese et al. 2024, PhysioNet, doi:10.13026/m0w9-zx22
licence: CC BY-NC-SA 4.0
root: data/pads
files: "stretch_hold/{subject}.npy"
manifest: {file: patients.csv, fields: {subject: patient_id, label: condition}}
reader: array
columns: [left_acc_x, left_acc_y, left_acc_z, left_gyro_x, left_gyro_y, left_gyro_z,
          right_acc_x, right_acc_y, right_acc_z, right_gyro_x, right_gyro_y, right_gyro_z]
channels: null  # all twelve
units: {"*_acc_*": g, "*_gyro_*": rad/s}
source_rate: 100
positive: Essential Tremor
rate: 100
window: null
hop: null
stretch: null
balance: null
labels: null
exclude: []
