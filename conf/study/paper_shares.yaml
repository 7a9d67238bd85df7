# The spiral paper's second experiment: random subjects, by their share and the number of samples.
shared: experiment=paper cohort.stretch=250 model.balance=weights feed=streamed split.train_fraction=0.1,0.3,0.5 seed=range(200,210)
sweeps:
  - recipe=none
  - recipe=recombine,duplicate recipe.per_class=5,50,100,250
source: Table 4 of "EMD-based data augmentation method applied to handwriting data for the diagnosis of Essential Tremor using LSTM networks", on its own private cohort
published:  # accuracy, sensitivity, specificity
  split.train_fraction=0.1 recipe=none: [67.73, 55.50, 77.92]
  split.train_fraction=0.1 recipe=recombine recipe.per_class=5: [68.86, 55.50, 80.00]
  split.train_fraction=0.1 recipe=recombine recipe.per_class=50: [69.55, 66.50, 72.08]
  split.train_fraction=0.1 recipe=recombine recipe.per_class=100: [70.91, 62.50, 77.92]
  split.train_fraction=0.1 recipe=recombine recipe.per_class=250: [70.45, 54.00, 84.17]
  split.train_fraction=0.3 recipe=none: [80.00, 81.33, 78.95]
  split.train_fraction=0.3 recipe=recombine recipe.per_class=5: [80.29, 76.67, 83.16]
  split.train_fraction=0.3 recipe=recombine recipe.per_class=50: [87.65, 88.00, 87.37]
  split.train_fraction=0.3 recipe=recombine recipe.per_class=100: [86.18, 85.33, 87.37]
  split.train_fraction=0.3 recipe=recombine recipe.per_class=250: [86.76, 86.00, 87.37]
  split.train_fraction=0.5 recipe=none: [83.20, 68.18, 95.00]
  split.train_fraction=0.5 recipe=recombine recipe.per_class=5: [87.20, 78.18, 94.29]
  split.train_fraction=0.5 recipe=recombine recipe.per_class=50: [88.00, 85.45, 90.00]
  split.train_fraction=0.5 recipe=recombine recipe.per_class=100: [92.40, 93.64, 91.43]
  split.train_fraction=0.5 recipe=recombine recipe.per_class=250: [87.20, 83.64, 90.00]
