# @package _global_
# The recommended set-up for essential tremor at the wrists. recipe= and model= can be swapped.
defaults:
  - /fresh_feed
  - override /cohort: pads
  - override /recipe: wrists
  - override /model: spectrum

cohort:
  channels: [left_gyro_x, left_gyro_y, left_gyro_z, right_gyro_x, right_gyro_y, right_gyro_z]
  rate: 25
for_model:
  spectrum: {axes: 3}
  bilstm: {asinh: true, balance: weights}  # tremors differ a hundredfold in size
