# The Torch7 CIFAR-10 demo. For its other criterion, set train.loss to squared_error.
task: classify
train:
  model: convnet
  loss: nll
  epochs: 10
  batch_size: 64
  optimizer: sgd
  lr: 0.02
  momentum: 0.9
  weight_decay: 0.0005
  schedule: exponential
  lr_factor: 0.7
  lr_every: 1
  average: 0
  augment: {pad: 0, mirror: false}
evaluate: {train_images: 60000}
