# Assign only the k best-matching modes of each recording to the reference.
name: k_cardinality
k: null  # null: the fewest modes that a recording has
