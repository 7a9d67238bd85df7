name: private
epsilon: null       # required: the privacy budget for one subject, such as 8
delta: 1.0e-5
length: null        # points per sample; null follows cohort.window, or else the median length
target_edges: null  # for a numeric target, the edges of its bins
