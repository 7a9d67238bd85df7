name: fraction
train_fraction: 0.5  # of the subjects of each class
