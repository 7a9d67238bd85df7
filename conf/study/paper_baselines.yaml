# The spiral paper's third experiment: every recipe on one fixed half, trained ten times.
shared: experiment=paper cohort.stretch=250 model.balance=weights feed=streamed split.seed=200 seed=range(200,210)
sweeps:
  - recipe=none,duplicate,recombine
  - recipe=jitter,magnitude_warp,rotation,scaling,permutation,window_slice,time_warp,window_warp,spawner,cgan
source: Table 5 of "EMD-based data augmentation method applied to handwriting data for the diagnosis of Essential Tremor using LSTM networks", on its own private cohort
published:  # accuracy, sensitivity, specificity
  recipe=recombine: [87.92, 87.27, 88.46]
  recipe=rotation: [82.92, 79.19, 86.15]
  recipe=jitter: [82.08, 78.18, 85.38]
  recipe=magnitude_warp: [82.08, 70.00, 92.31]
  recipe=permutation: [82.08, 81.82, 82.31]
  recipe=scaling: [80.83, 77.27, 83.85]
  recipe=spawner: [80.42, 71.82, 87.69]
  recipe=none: [77.50, 66.36, 86.92]
  recipe=window_warp: [75.83, 72.73, 78.46]
  recipe=window_slice: [75.42, 80.91, 70.77]
  recipe=time_warp: [72.50, 63.64, 80.00]
  recipe=cgan: [70.42, 68.18, 72.31]
