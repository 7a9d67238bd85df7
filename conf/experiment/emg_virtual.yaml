# @package _global_
# The EMG paper's method: spectrogram rows, Gaussian virtual samples, a sparse autoencoder and fused heads.
defaults:
  - override /cohort: uci_emg_gestures
  - override /split: within_subject
  - override /features: coarse_spectrogram
  - override /recipe: gaussian
  - override /model: autoencoder

cohort:
  rate: 200 # the sensor's own; the files repeat each reading
  window: 0.2
  hop: 0.05
recipe:
  per_class: 100x # the paper has 1000x
feed: streamed
