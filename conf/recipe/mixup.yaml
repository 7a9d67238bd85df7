name: mixup
alpha: 1.0
