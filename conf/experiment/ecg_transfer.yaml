# @package _global_
# Pretrain on cinc2017, reset the last layers, and fine-tune on six rhythms of mitdb.
defaults:
  - /fresh_feed
  - override /cohort: mitdb
  - override /recipe: ecg/chain
  - override /model: ecg_cnn

cohort:
  window: 5
recipe:
  per_class: 400
model:
  pretrained:
    cohort: cinc2017
    root: ${cohort.root}/../cinc2017
    overrides:
      - cohort.window=${cohort.window}
      - recipe=ecg/chain
      - recipe.per_class=400
      - feed=${feed}
      - model.epochs=15
