# A set of the UCR or UEA archive, chosen with cohort.name=. split=published uses its own sides.
name: Epilepsy
credit: UCR and UEA archives; Dau et al. 2019, Bagnall et al. 2018
licence: none stated
root: data/ucr
files: ["**/${cohort.name}_{split}.ts", "**/${cohort.name}_{split}.tsv", "**/${cohort.name}_{split}.arff"]
reader: ucr
source_rate: 1  # the archives state no rate, so a second stands for a sample
rate: null
window: null
hop: null
stretch: null
balance: null
labels: null
exclude: []
