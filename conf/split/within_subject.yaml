# Folds of whole repetitions inside each subject. The results say nothing about new subjects.
name: within_subject
k: 3
fold: all
