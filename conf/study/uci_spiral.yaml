# experiment=uci_spiral against the controls and the ten baselines, and its gain taken apart.
# Seeds 0 to 9 chose the set-up, so they are not used here.
shared: experiment=uci_spiral seed=range(1000,1020)
sweeps:
  - model=spectrum,minirocket,bilstm recipe=none,duplicate,graft,drawings
  - model=spectrum,minirocket,bilstm recipe.steps.0.name=duplicate  # the symmetries alone
  - recipe=carrier,recombine,jitter,magnitude_warp,rotation,scaling,permutation,window_slice,time_warp,window_warp,spawner,cgan
  - model=bilstm recipe=jitter,magnitude_warp,rotation,scaling,permutation,window_slice,time_warp,window_warp,spawner,cgan seed=range(1000,1010)
  - experiment=null cohort=uci_spiral model=minirocket recipe=none  # on the preset as it stands
