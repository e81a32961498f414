# The demo: a small drawn catalogue and a small net, with no download.
# For your own photos, `pipeline-alex init` writes settings that suit them.
# docs/settings.md lists every setting.
images: data/demo
task: match
seed: 0
demo: true

index:
  val: 0.1
  test: 0.1

pack:
  size: [32, 32]

train:
  model: convnet
  epochs: 12
  lr: 0.001
  batch_size: 128
  dropout: 0.0
  average: 0.95
  augment: {pad: 1, colour: 0.8}
  device: auto
  precision: auto
  strategy: ddp
  workers: 1

evaluate:
  examples: 8
