# Each baseline with its authors' training settings, and no search. docs/method.md lists the
# published accuracies, and the differences from the authors' networks.
name: published
data: data/vqacp

# The usual UpDn recipe, which LMH's authors also use.
model: {hidden: 1024, weight_norm: true, initial_bias: false}
train: {epochs: 30, batch_size: 512, optimizer: adamax, lr: 2e-3, schedule: constant, weight_decay: 0}

variants:
  updn: {method.name: erm}
  lmh: {method.name: lmh, method.entropy_weight: 0.36, train.epochs: 15}
  rubi:
    method: {name: rubi, rubi_weight: 1}
    train:
      {epochs: 22, batch_size: 256, optimizer: adamw, lr: 6e-4, schedule: step,
       ramp_epochs: 7, step_start: 14, step_every: 2, step_factor: 0.25}
  ssl:
    method: {name: ssl, ssl_weight: 3}  # The warm-up is 12 of the 40 epochs.
    model: {hidden: 1280}
    train:
      {epochs: 40, batch_size: 256, optimizer: adamw, lr: 1e-3, schedule: step,
       step_start: 10, step_every: 5, step_factor: 0.5}

sweep: {trials: 4, sampler: grid, scheduler: none, confirm: 3}

demo: {model.hidden: 32, sweep.confirm: 0}
