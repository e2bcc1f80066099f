# VQA v2 with an LSTM, as in the paper. Its test sets share the training prior.
name: vqa2
data: data/vqa2

model: {backbone: lstm, hidden: 1024}
train: {epochs: 20, batch_size: 512, lr: 2e-3}

search:
  method.M: {low: 1, high: 100, log: true}
  method.gamma: {low: 0.001, high: 0.5, log: true}
  method.mix_rate: {low: 0, high: 1}

sweep: {trials: 32, objective: val/accuracy, confirm: 3, refit: true}

demo: {model.hidden: 64, train.epochs: 6, train.lr: 1e-2, sweep: {trials: 8, confirm: 0}}
