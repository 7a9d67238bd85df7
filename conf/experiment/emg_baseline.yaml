# @package _global_
# The EMG paper's baseline: classic EMG features, LDA, then an ELM or an SVM.
defaults:
  - override /cohort: uci_emg_gestures
  - override /split: within_subject
  - override /features: emg
  - override /recipe: none
  - override /model: lda

cohort:
  rate: 200 # the sensor's own; the files repeat each reading
  window: 0.2
  hop: 0.05
