# Changes how an ECG looks and leaves its rhythm, so that a network learns rhythms and not patients.
name: chain
steps:
  - name: rotation  # a sign flip
  - name: time_shift
  - name: time_warp
    sigma: 0.1
  - name: jitter
    sigma: 0.1
