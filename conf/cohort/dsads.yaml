# Motion in the six usual activities of `hapt`, from another lab, in segments of 5 s.
name: dsads
credit: Altun, Barshan and Tunçel 2010, Daily and Sports Activities, UCI Machine Learning Repository
licence: See the data set's page in the UCI Machine Learning Repository
root: data/dsads
files: "{position}/{subject}/{label}.npy"
where: {position: torso}  # or right_arm, or right_leg; the same people wear all three
columns: [acc_x, acc_y, acc_z, gyro_x, gyro_y, gyro_z]
channels: null  # all six
units: {"acc_*": m/s^2, "gyro_*": rad/s}
sensors: {acc: "acc_*", gyro: "gyro_*"}
source_rate: 25
rate: 25
window: null
hop: null
stretch: null
balance: null
labels: null
exclude: []
