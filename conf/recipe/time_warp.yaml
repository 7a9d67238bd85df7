name: time_warp
sigma: 0.2
knots: 4
