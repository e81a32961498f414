# Small images from scratch, in the spirit of the CIFAR-10 speed records.
task: classify
pack: {size: [32, 32]}
train:
  model: speedrun
  epochs: 10
  batch_size: 128
  optimizer: adamw
  lr: 0.003
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.5
  label_smoothing: 0.2
  average: 0.95
  mirror_average: true
  augment: {pad: 2, mirror: true, alternate: true}
