name: window_slice
share: 0.9
