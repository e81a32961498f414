# Each command returns at once if its stage is up to date, whichever engine made it so.
stages:
  index:
    cmd: pipeline-alex index
    # The package looks at the images itself: they may be anywhere, or absent from a clone.
    always_changed: true
    params:
      - config/config.yaml: [images, task]
    outs:
      - results/index: {persist: true}
  pack:
    cmd: pipeline-alex pack
    deps: [results/index]
    params:
      - config/config.yaml: [pack]
    outs:
      - results/pack: {persist: true}
  mean:
    cmd: pipeline-alex mean
    deps: [results/pack]
    outs:
      - results/mean: {persist: true}
  labels:
    cmd: pipeline-alex labels
    deps: [results/pack]
    outs:
      - results/labels: {persist: true}
  train:
    cmd: pipeline-alex train
    deps: [results/pack, results/mean, results/labels]
    params:
      - config/config.yaml: [train]
    outs:
      - results/train: {persist: true}
  propose:
    cmd: pipeline-alex propose
    deps: [results/pack, results/mean, results/train]
    outs:
      - results/propose: {persist: true}
  evaluate:
    cmd: pipeline-alex evaluate
    deps: [results/pack, results/mean, results/train, results/propose]
    params:
      - config/config.yaml:
    outs:
      - results/evaluate: {persist: true}

# The main scores. results/evaluate/metrics.json has all.
metrics:
  - results/evaluate/summary.json

plots:
  - loss:
      x: epoch
      y:
        results/train/history.csv: [train_loss, val_loss]
  - validation score:
      x: epoch
      y:
        results/train/history.csv: val_score
  - results/evaluate/confusion.csv:
      template: confusion
      title: confusion
      x: actual
      y: predicted
