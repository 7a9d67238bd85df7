# The paper's network, changed in two ways. A tremor is tiny beside the movement that carries it, so it
# reads differences; and a tremor may show anywhere, so it averages over time.
defaults:
  - bilstm
  - _self_

input: velocity
pooling: mean
