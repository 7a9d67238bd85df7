# Forearm EMG from a ring of eight electrodes, in seven gestures.
name: myo
credit: Côté-Allard et al. 2019, arXiv:1801.07756
licence: The authors' repository is under GPL-3.0
root: data/myo
files: "{half}/{person}/training0/classe_{label}.dat"
subject: "{half}-{person}"  # the two halves use the same names for different people
rename: {
  "0": neutral, "7": neutral, "14": neutral, "21": neutral,
  "1": radial_deviation, "8": radial_deviation, "15": radial_deviation, "22": radial_deviation,
  "2": flexion, "9": flexion, "16": flexion, "23": flexion,
  "3": ulnar_deviation, "10": ulnar_deviation, "17": ulnar_deviation, "24": ulnar_deviation,
  "4": extension, "11": extension, "18": extension, "25": extension,
  "5": close, "12": close, "19": close, "26": close,
  "6": open, "13": open, "20": open, "27": open,
}
reader: binary
options: {dtype: "<i2", shape: [-1, 8]}
units: counts
sensors:
  armband: {channels: "*", kind: ring}
source_rate: 200
rate: 200
window: null
hop: null
stretch: null
balance: null
labels: null
exclude: []
