name: time_shift
share: 0.1
