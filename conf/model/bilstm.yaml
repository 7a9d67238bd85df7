# The spiral paper's network and schedule. `oc.select` takes an experiment's value, or else the last word.
name: bilstm
hidden: [52, 40, 25, 20, 15]
pooling: last        # last, mean or attention
dropout: 0.2
input: ${oc.select:for_model.bilstm.input,signal}  # signal, velocity or acceleration
scaling: cohort      # cohort or recording
asinh: ${oc.select:for_model.bilstm.asinh,false}
epochs: 25
batch_size: 48
learning_rate: 0.001
drop_factor: 0.9
drop_every: 10
l2: 0.0001
balance: ${oc.select:for_model.bilstm.balance,none}  # none, equalise or weights
pretrained: null     # the folder of a run to start from
reset: 1             # how many of its last layers start afresh
