name: linear
bands: 12
modes: 4
balance: weights # or none
epochs: 200
