client:
  batch_seconds: 1
  steps: 2
cohort: 4
data:
  dev: dev.jsonl
  train: train.jsonl
device: cpu
evaluate_every: 2
model:
  blocks: 1
  heads: 2
  layer_drop: 0
  mlp: 8
  width: 8
precision: float32
privacy:
  accountant: rdp
  clip: 0.01
  delta: 0.001
  epsilon: 8
  population: 8
rounds: 4
server:
  lr: 1
  optimizer: sgd
workers: 1
