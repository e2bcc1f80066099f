name: vqacp
data: /shared/data/vqacp

search:
  model.backbone: [gru, lstm]
  method.M: {low: 1, high: 100, log: true}
  method.gamma: {low: 0.001, high: 0.5, log: true}
  method.mix_rate: {low: 0, high: 1}

sweep: {trials: 64, confirm: 3}
resources: {cache_dir: /cache, cache_gb: 40}
