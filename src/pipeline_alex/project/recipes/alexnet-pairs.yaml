# One AlexNet with maxout embeds a query, its match, and negatives rolled from the other matches.
task: match
pack: {size: [256, 256]}
train:
  model: alexnet
  maxout: 2
  dropout: 0  # at 0.5 its noise drowns the cosines, and the loss stays at chance
  embedding: 0
  loss: rolled
  negatives: 5
  temperature: 0.1
  epochs: 60
  batch_size: 256
  optimizer: sgd
  lr: 0.01
  bias_lr: 2
  momentum: 0.9
  weight_decay: 0.0005
  schedule: step
  lr_steps: [20, 40]
  log_every: 20
  augment: {crop: [227, 227], mirror: true}
