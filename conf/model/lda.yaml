name: lda
head: best # or elm, svm
balance: weights # or none
