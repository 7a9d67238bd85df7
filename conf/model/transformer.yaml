name: transformer
width: 32
depth: 2
heads: 4
patch: 16            # samples in a token
pooling: mean        # mean or attention
dropout: 0.1
input: signal        # signal, velocity or acceleration
scaling: cohort      # cohort or recording
asinh: false
epochs: 25
batch_size: 48
learning_rate: 0.001
balance: none        # none, equalise or weights
