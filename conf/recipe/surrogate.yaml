name: surrogate
strength: 1.0
