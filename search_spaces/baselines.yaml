# A contest. Every method gets the same number of trials, the same range of learning rates and the
# same confirmation seeds.
name: baselines
data: data/vqacp

search:
  train.lr: {low: 1e-3, high: 6e-3, log: true}

variants:
  erm:
    method.name: erm
  cvl:
    search:
      method.M: {low: 2, high: 30, log: true}
      method.power: {low: 1, high: 4}
  cvl-generated:
    method.generate_steps: 2
    search:
      method.M: {low: 1.5, high: 10, log: true}
      method.mix_rate: {low: 0.2, high: 1}
  rubi:
    method.name: rubi
    search:
      method.rubi_weight: {low: 0.3, high: 3, log: true}
  lmh:
    method.name: lmh
    search:
      method.entropy_weight: {low: 0.1, high: 1, log: true}
  ssl:
    method.name: ssl
    search:
      method.ssl_weight: {low: 1, high: 9, log: true}
      method.warmup: [auto, 1]
  mixup:
    method.name: mixup
    search:
      method.mixup_alpha: {low: 0.1, high: 1, log: true}

sweep: {trials: 112, confirm: 3}

demo: {model.hidden: 64, train.epochs: 6, sweep.trials: 14, sweep.confirm: 0}
