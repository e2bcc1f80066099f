# CVL on VQA-CP, or on any store with a changing-prior split. docs/spec.md lists every key.
name: vqacp
data: data/vqacp

model: {hidden: 1024}
method: {name: cvl, partners: 4}
train: {epochs: 20, batch_size: 512, lr: 2e-3, seed: 0}

search:
  model.backbone: [gru, lstm]
  method.M: {low: 1, high: 100, log: true}
  method.gamma: {low: 0.001, high: 0.5, log: true}
  method.mix_rate: {low: 0, high: 1}

sweep:
  trials: 64
  sampler: tpe
  scheduler: asha
  confirm: 3
  include:
    - {model.backbone: gru, method.M: 10, method.gamma: 0.05, method.mix_rate: 1}  # the defaults

resources: {gpus_per_trial: auto}

demo:
  data: synthetic
  model.hidden: 64
  train.epochs: 6
  train.lr: 1e-2
  sweep.trials: 12
  sweep.confirm: 0
