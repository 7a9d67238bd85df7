# @package _global_
# Six rhythms from 10 s windows, without pretraining.
defaults:
  - override /cohort: mitdb
  - override /recipe: ecg/chain
  - override /model: ecg_cnn

cohort:
  window: 10
recipe:
  per_class: 400
feed: fresh
