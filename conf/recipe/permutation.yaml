name: permutation
max_segments: 5
