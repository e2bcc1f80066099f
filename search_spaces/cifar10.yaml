# CVL on CIFAR-10, with the intervention on pixels.
name: cifar10
data: data/cifar10

model: {name: preresnet18, width: 64}
train: {epochs: 60, batch_size: 128, lr: 2e-3, weight_decay: 0.05, clip_norm: 5}

search:
  method.M: {low: 1, high: 100, log: true}
  method.gamma: {low: 0.001, high: 0.5, log: true}
  method.mix_rate: {low: 0, high: 1}

sweep:
  trials: 24
  first_rung: 6
  objective: val/accuracy
  confirm: 3
  include:
    - {method.M: 10, method.gamma: 0.05, method.mix_rate: 1}  # the defaults
