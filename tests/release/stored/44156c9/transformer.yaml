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
  dropout: 0.1
  heads: 2
  layer_drop: 0
  mlp: 8
  width: 8
privacy:
  accountant: rdp
  clip: 0.01
  delta: 0.001
  noise_seed: 1
  sigma: 0.25
rounds: 4
server:
  average: 0.5
  lr: 1
  optimizer: sgd
workers: 1
