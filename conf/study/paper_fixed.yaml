# The spiral paper's first experiment: seven fixed subjects a class, and more and more samples.
shared: experiment=paper cohort.stretch=250 model.balance=weights feed=streamed split=count split.seed=200 seed=range(200,205)
sweeps:
  - recipe=none
  - recipe=recombine,duplicate recipe.per_class=5,50,100
source: Table 2 of "EMD-based data augmentation method applied to handwriting data for the diagnosis of Essential Tremor using LSTM networks", on its own private cohort
published:  # accuracy, sensitivity, specificity
  recipe=none: [80.00, 53.00, 100.00]
  recipe=recombine recipe.per_class=5: [85.71, 73.33, 95.00]
  recipe=recombine recipe.per_class=50: [91.43, 86.67, 95.00]
  recipe=recombine recipe.per_class=100: [88.57, 80.00, 95.00]
