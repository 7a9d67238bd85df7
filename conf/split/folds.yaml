name: folds
k: 5
fold: 0  # the part that is held out, or all
