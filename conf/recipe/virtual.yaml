name: virtual
strength: 1.0      # how far a new person lies from the first donor
pace: 0.05         # how much faster or slower a sample runs for a while
random_phase: true # a stationary recording starts at a random point; noise gets new phases
symmetries: true   # those that cohort.sensors declares
