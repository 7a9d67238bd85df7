name: frame_bilstm
hidden: [32]
pooling: mean        # last, mean or attention
dropout: 0.1
noise: 0.5           # on every measure while training, in its standard deviations
input: signal        # signal, velocity or acceleration
scaling: cohort      # cohort or recording
epochs: 25           # each has at least 3 steps
batch_size: 48
learning_rate: 0.006 # at its peak
balance: equalise    # none, equalise or weights
readout: true        # false: the network alone, without calibration
pretrained: null     # the folder of a run to start from
reset: 1             # how many of its last layers start afresh
