# Motion at the waist in six activities and the six transitions between postures.
name: hapt
credit: Reyes-Ortiz et al. 2015, UCI Machine Learning Repository
licence: Non-commercial use only
root: data/hapt
files: "{sensor}_exp{recording}_user{subject}.txt"
join: sensor
columns: [x, "y", z]
channels: null  # acc_x to gyro_z
units: {"acc_*": g, "gyro_*": rad/s}
sensors: {acc: "acc_*", gyro: "gyro_*"}
events: {file: labels.txt, columns: [recording, subject, label, first, last], unit: samples, first_sample: 1}
rename: {"1": walking, "2": upstairs, "3": downstairs, "4": sitting, "5": standing, "6": lying,
         "7": stand_to_sit, "8": sit_to_stand, "9": sit_to_lie, "10": lie_to_sit, "11": stand_to_lie, "12": lie_to_stand}
source_rate: 50
rate: 50
window: null
hop: null
stretch: null
balance: null
labels: null  # the usual task is [walking, upstairs, downstairs, sitting, standing, lying]
exclude: []
