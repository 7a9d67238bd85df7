name: rotate
degrees: 15
groups: null  # such as [[x, y, z]]; null takes a pen's x and y, or the channels in threes
