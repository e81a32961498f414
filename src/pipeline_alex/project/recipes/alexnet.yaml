# The Theano AlexNet (Ding et al. 2014). For its other learning-rate schedule, set train.schedule to auto.
task: classify
pack: {size: [256, 256], resize: crop}
train:
  model: alexnet
  dropout: 0.5
  epochs: 60
  batch_size: 256
  optimizer: sgd
  lr: 0.01
  bias_lr: 2
  momentum: 0.9
  weight_decay: 0.0005
  schedule: step
  lr_steps: [20, 40]
  lr_factor: 0.1
  log_every: 20
  augment: {crop: [227, 227], mirror: true}
