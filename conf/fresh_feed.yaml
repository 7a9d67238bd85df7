# @package _global_
# For experiments: new samples in every epoch, except for the models that are fitted once.
feed: ${oc.select:for_model.${model.name}.feed,fresh}
for_model:
  autoencoder: {feed: streamed}
  lda: {feed: streamed}
  linear: {feed: streamed}
  minirocket: {feed: streamed}
  spectrum: {feed: streamed}
