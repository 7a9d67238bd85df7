# The walks of gaitpdb with a number to predict, from the publisher's table of subjects saved as CSV.
defaults:
  - gaitpdb
  - _self_

name: gaitpdb_scores
manifest: {file: demographics.csv, fields: {subject: ID, gender: Gender, age: Age, diagnosis: Group}}
target: Speed_01 (m/sec)  # or TUAG, the timed up-and-go in seconds, or UPDRS
covariates: [age, gender, diagnosis]
where: {}                 # controls have a UPDRS of about 0, so predict it with {diagnosis: PD}
rename: null
positive: null
