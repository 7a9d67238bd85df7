stages:
  # Composes conf/ into params.yaml and works out the id of each result from the settings and the
  # cohort's files. It always runs; a later stage runs only when its id has changed.
  plan:
    cmd: imfsynth stage plan
    always_changed: true
    outs:
      - params.yaml: {cache: false, persist: true}
      - results/ids/decompose: {cache: false}
      - results/ids/fit: {cache: false}
      - results/ids/make: {cache: false}
      - results/ids/train: {cache: false}
  decompose:
    cmd: imfsynth stage decompose
    deps:
      - results/ids/decompose
    outs:
      # The modes add up to the recordings, so DVC keeps no copy to upload. Share with `imfsynth pack`.
      - results/store: {cache: false, push: false}
  # The learned parameters of a generator such as `flow`. Later stages sample from them without refitting.
  fit:
    cmd: imfsynth stage fit
    deps:
      - results/ids/fit
    outs:
      - results/recipe
  make:
    cmd: imfsynth stage make
    deps:
      - results/ids/make
      - results/store
      - results/recipe
    outs:
      - results/dataset
  train:
    cmd: imfsynth stage train
    deps:
      - results/ids/train
      - results/dataset
    outs:
      - results/run

metrics:
  - results/run/scores.json

plots:
  - loss:
      x: epoch
      y:
        results/run/history.csv: loss
  - confusion:
      template: confusion
      x: label
      y:
        results/run/confusion.csv: predicted
