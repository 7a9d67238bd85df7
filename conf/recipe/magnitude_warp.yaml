name: magnitude_warp
sigma: 0.2
knots: 4
centred: false
