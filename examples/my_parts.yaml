# From the repository's root: cvl-sweep run examples/my_parts.yaml
name: my-parts
data: synthetic

model: {name: "examples.my_parts:BagOfWords", hidden: 64}
train: {epochs: 3, lr: 1e-2}

search:
  method.name: ["examples.my_parts:Focal", cvl, erm]
  method.args.focus: {low: 0.5, high: 4}
  model.args.dropout: [0, 0.2]

sweep: {trials: 6, confirm: 1, refit: true}
