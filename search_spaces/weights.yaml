# Which form should CVL's weight take? Every combination runs to its end.
name: weights
data: data/vqacp

search:
  method.weight: [ratio, inverse, doubt]
  method.power: [1, 2]
  method.warmup: [0, 1]

sweep: {trials: 13, sampler: grid, scheduler: none, confirm: 3}

demo: {model.hidden: 64, train.epochs: 6, train.lr: 1e-2, sweep.confirm: 0}
