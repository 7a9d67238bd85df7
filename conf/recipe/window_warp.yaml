name: window_warp
share: 0.1
factors: [0.5, 2.0]
