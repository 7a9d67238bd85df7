# The UCI spirals that were sampled every 7 ms. Here the step says nothing about the label.
defaults:
  - uci_spiral
  - _self_

name: uci_spiral_7ms
exclude: [C_0003, P_02100001, P_02100002, P_05060003, P_05060004, P_09100001, P_09100003, P_09100005,
          P_11120003, P_11120004, P_11120005, P_12060001, P_12060002, P_16100003, P_16100004, P_23100002,
          P_23100003, P_26060001, P_26060002, P_26060003, P_26060006, P_26060007, P_27110001, P_27110003,
          P_30100001, P_30100002]
