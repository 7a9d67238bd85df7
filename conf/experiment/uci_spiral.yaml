# @package _global_
# The recommended set-up for Parkinson's disease in spirals. recipe= and model= can be swapped.
defaults:
  - /fresh_feed
  - override /cohort: uci_spiral
  - override /recipe: drawings
  - override /model: spectrum

cohort:
  rate: ${oc.select:for_model.${model.name}.rate,25}
for_model:
  spectrum: {axes: 2}
  bilstm: {input: acceleration, asinh: true, balance: weights, rate: 16}  # fewer steps to remember over
