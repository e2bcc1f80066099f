# CVL on CIFAR-100, with the intervention on pixels and CIFAR's usual recipe.
name: cifar100
data: data/cifar100

model: {name: preresnet18, width: 64}
train:
  epochs: 60
  batch_size: 128
  optimizer: sgd
  lr: 0.1
  momentum: 0.9
  weight_decay: 5e-4
  clip_norm: 5

# CIFAR has no misleading prior, so the weights are milder than the defaults for VQA.
method: {partners: 1}

search:
  method.M: {low: 1, high: 10, log: true}
  method.power: {low: 0.1, high: 1, log: true}
  method.mix_rate: {low: 0.05, high: 1}
  method.generate_steps: [0, 1]

sweep:
  trials: 24
  first_rung: 6
  objective: val/accuracy
  confirm: 3
  include:  # The best on validation in a small search; see docs/results.md.
    - {method.M: 3.01, method.power: 0.208, method.mix_rate: 0.637, method.generate_steps: 0}
