# A softmax on the pixels, by elastic averaging with momentum (Zhang, Choromanska and LeCun 2015).
task: classify
train:
  model: linear
  epochs: 10
  batch_size: 32
  strategy: eamsgd
  workers: 6
  tau: 100
  beta: 0.9
  momentum: 0.99
  lr: 0.0005
  augment: {mirror: false}
