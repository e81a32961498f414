# CNTK's CIFAR-10 example.
task: classify
pack: {size: [32, 32]}
train:
  model: bn_inception
  epochs: 160
  batch_size: 128
  optimizer: sgd
  lr: 0.2
  momentum: 0.9
  weight_decay: 0.0001
  schedule: exponential
  lr_factor: 0.94
  lr_every: 2
  average: 0
  augment: {pad: 4, mirror: true}
