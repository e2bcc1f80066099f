# CVL as close to the paper as we know it. docs/method.md says where each setting comes from.
name: paper
data: data/vqacp

# The usual UpDn recipe.
model: {hidden: 1024, weight_norm: true, initial_bias: false}
train: {epochs: 20, batch_size: 512, optimizer: adamax, lr: 2e-3, schedule: constant, weight_decay: 0}

# Second-hand: from a third party's implementation, whose values may be its own.
method:
  name: cvl
  M: 10
  mix_rate: 0.5
  power: 1
  generate_steps: 5
  generate_rate: 0.01
  generate_alpha: 0.1

search:
  method.intervene: [image, question, both]

sweep: {trials: 4, sampler: grid, scheduler: none, confirm: 3}

demo: {model.hidden: 64, train.epochs: 4, train.lr: 1e-2, train.batch_size: 128, sweep.confirm: 0}
