name: channel_swap
groups: null  # such as [[left_x, left_y], [right_x, right_y]]; null swaps the two halves
probability: 1.0
