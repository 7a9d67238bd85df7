# The EMG paper's stacked sparse autoencoder and heads.
name: autoencoder
hidden: [1200, 900]
l2: 0.001
sparsity_weight: 4
sparsity_proportion: 0.05
epochs: 10
head: fusion # or best, elm, svm, softmax
balance: weights # or none
