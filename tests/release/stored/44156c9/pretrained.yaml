client:
  batch_seconds: 1
  steps: 2
cohort: 4
data:
  dev: dev.jsonl
  train: train.jsonl
device: cpu
evaluate_every: 2
init: seed
model:
  keep_blocks: 2
  lora_rank: 2
  train:
  - lora:1
  - head
privacy:
  accountant: rdp
  clip: 0.01
  delta: 0.001
  noise_seed: 1
  quantile: 0.5
  sigma: 0.25
rounds: 4
server:
  lr: 0.01
  optimizer: adam
workers: 1
