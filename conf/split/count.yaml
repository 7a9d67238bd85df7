name: count
subjects: 7  # of each class
