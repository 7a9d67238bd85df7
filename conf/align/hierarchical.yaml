# Cluster all modes, with weighted average linkage.
name: hierarchical
clusters: null  # null: the most modes that a recording has
