# GROUP: NAME picks conf/GROUP/NAME.yaml, or else imfsynth's own. `default` follows imfsynth's upgrades.
defaults:
  - _self_
  - cohort: simulated
  - split: fraction
  - decompose: memd
  - align: ordered
  - features: none
  - recipe: default
  - model: default
  - experiment: null

seed: 0
split:
  seed: ${seed}
recipe:
  per_class: auto  # follows the cohort's size; or a number
feed: written  # or streamed (the same samples, never stored), or fresh (new ones in every epoch)
include_real: true  # false trains on the samples alone
tasks: auto  # a model for each task (separate), or one for all (pooled)

store: null  # an IMF store, or a list of them, to use in place of raw files
dataset: null  # a dataset to train on in place of the recipe's
borrow: null  # another lab's signatures, store or cohort name, or a list of them, to use beside this cohort
workers: null  # threads; null takes every core
device: auto
cluster: null  # the address of a Dask scheduler
