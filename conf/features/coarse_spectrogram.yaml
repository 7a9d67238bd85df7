# What experiment=emg_virtual reads: four untapered bands of each channel.
name: spectrogram
when: before # or after synthesis
window: 0.2 # seconds
step: 0.05
taper: rectangular # or hamming
fft: 1024
bands: 4 # null keeps every bin
