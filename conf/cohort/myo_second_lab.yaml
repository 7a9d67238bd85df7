# Forearm EMG in six of the gestures of `myo`, from another lab, in three sessions.
name: myo_second_lab
credit: aljazfrancic/myo-readings-dataset on GitHub
licence: MIT
root: data/myo_second_lab
files: "{subject}/{session}/{label}_{hold:1}.npy"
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
