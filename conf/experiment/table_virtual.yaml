# @package _global_
# The EMG paper's method on a table: cohort=iris, breast_tissue, sonar, seeds, liver, or your own.
defaults:
  - override /cohort: iris
  - override /split: folds
  - override /recipe: gaussian
  - override /model: autoencoder

split:
  fold: all
recipe:
  per_class: 1000x
feed: streamed
model:
  balance: none # the paper reports plain accuracy
