# @package _global_
# Six rhythms from 5 s windows, without pretraining.
defaults:
  - /fresh_feed
  - override /cohort: mitdb
  - override /recipe: ecg/chain
  - override /model: ecg_cnn

cohort:
  window: 5
recipe:
  per_class: 400
