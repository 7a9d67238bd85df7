name: graft
band: null    # [low, high] in Hz to swap; null lets the training data choose a cut
share: null   # or swap this share of the modes, fastest first
shift: true   # false keeps the donor's timing, for time-locked trials
turn: false   # turn a pen's tremor with the stroke
match: null   # a covariate on which carrier and donor agree
within: null  # how closely, for a number; null is half its standard deviation
