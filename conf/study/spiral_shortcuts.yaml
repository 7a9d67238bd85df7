# experiment=uci_spiral without the sampling step as a clue, and then without the drawing's size either.
shared: experiment=uci_spiral cohort=uci_spiral_7ms seed=range(1000,1020) cohort.prepare=[centre],[standardise]
sweeps:
  - model=spectrum recipe=none,duplicate,drawings
  - model=minirocket recipe=none
  - model=bilstm recipe=none,duplicate,drawings cohort.prepare=[centre]
