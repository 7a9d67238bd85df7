# Cluster all modes by density. Outliers get no slot.
name: dbscan
eps: 0.165  # the largest cost between neighbours
min_samples: 3
