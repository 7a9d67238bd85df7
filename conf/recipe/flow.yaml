name: flow
steps: 900      # of training; the other keys only affect sampling, and need no new fit
subjects: null  # how many synthetic subjects; null gives each up to two samples per class and task
covariates: {}  # whom to generate, as in {age: [60, 70], site: Ga}
length: null    # time points per sample; null follows the recordings
