name: gaussian
sigma: 1.0
spread: standard_error  # or deviation
