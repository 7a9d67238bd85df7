# Forearm EMG of six hand gestures. Each labelled run is one repetition; class 0 is unmarked.
name: uci_emg_gestures
credit: Lobov et al. 2018, UCI Machine Learning Repository, doi:10.24432/C5ZP5C
licence: CC BY 4.0
root: data/uci_emg_gestures
files: "{subject}/*.txt"
reader: table
channels: [channel1, channel2, channel3, channel4, channel5, channel6, channel7, channel8]
units: V
label: class
time: time
time_unit: ms
max_gap: 0.05
rate: 1000
window: null
hop: null
stretch: null
balance: null
labels: ["1", "2", "3", "4", "5", "6"]
exclude: []
