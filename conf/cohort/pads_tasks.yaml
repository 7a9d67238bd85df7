# Motion of both wrists in eleven tasks: Parkinson's, healthy, and four other diagnoses.
name: pads_tasks
credit: Varghese et al. 2024, PhysioNet, doi:10.13026/m0w9-zx22
licence: CC BY-NC-SA 4.0
root: data/pads_tasks
files: "{task}/{subject}.npy"
manifest: {file: patients.csv, fields: {subject: patient_id, label: condition, age: current_age}}
covariates: [age, gender, handedness]
columns: [left_acc_x, left_acc_y, left_acc_z, left_gyro_x, left_gyro_y, left_gyro_z,
          right_acc_x, right_acc_y, right_acc_z, right_gyro_x, right_gyro_y, right_gyro_z]
channels: null  # all twelve
units: {"*_acc_*": g, "*_gyro_*": rad/s}
sensors:
  left_acc: {channels: "left_acc_*", mirror: right_acc}
  left_gyro: {channels: "left_gyro_*", mirror: right_gyro}
  right_acc: "right_acc_*"
  right_gyro: "right_gyro_*"
source_rate: 50
positive: Parkinson's
rate: 50
window: null
hop: null
stretch: null
balance: null
labels: null
exclude: []
