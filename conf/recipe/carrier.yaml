name: carrier
band: null    # [low, high] in Hz to swap; null lets the training data choose a cut
share: null   # or swap this share of the modes, fastest first
shift: null   # false keeps the donor's timing; null does so if the cohort is time-locked
turn: false   # turn a pen's tremor with the stroke
match: null   # a covariate on which carrier and donor agree
within: null  # how closely, for a number; null is half its standard deviation
