name: spectrogram
when: before # or after synthesis
window: 0.2 # seconds
step: 0.05
taper: hamming # or rectangular
fft: 1024
bands: null # average the bins into this many equal bands; null keeps every bin
