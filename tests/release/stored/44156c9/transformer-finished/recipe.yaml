format: 1
mode: federated
data:
  train: /tmp/fedvox-stored/train.jsonl
  dev: /tmp/fedvox-stored/dev.jsonl
init: null
seed: 0
rounds: 4
cohort: 4
workers: 1
device: cpu
evaluate_every: 2
checkpoint_seconds: 300.0
tensorboard: false
model:
  architecture: transformer
  alphabet: ' ''abcdefghijklmnopqrstuvwxyz-'
  width: 8
  blocks: 1
  heads: 2
  mlp: 8
  norm: pre
  dropout: 0.1
  layer_drop: 0.0
  position_shift: 30.0
  train:
  - all
  lora_rank: 8
  keep_blocks: null
  vocabulary: null
augment:
  frequency_masks: 2
  frequency_width: 30
  time_masks: 10
  time_width: 50
  time_share: 0.1
  start: 0
  voice: 0.0
  room: 0.0
client:
  steps: 2
  epochs: null
  step_limit: null
  lr: 0.2
  batch_seconds: 1.0
  gradient_clip: 1.0
  prox: 0.0
  scaffold: false
server:
  optimizer: sgd
  lr: 1.0
  beta1: 0.9
  beta2: 0.999
  eps: null
  weight_decay: 0.0
  momentum: 0.9
  trust_coefficient: 0.001
  average: 0.5
  schedule: constant
  warmup: 0
  decay_start: 750
  decay_period: 750
  decay_rate: null
privacy:
  epsilon: null
  sigma: 0.25
  delta: 0.001
  clip: 0.01
  quantile: null
  quantile_rate: 0.2
  quantile_share: 0.05
  clipping: global
  layer_weights: {}
  rescale: false
  noise_layers: null
  sampling: poisson
  population: 8
  accountant: rdp
  disjoint: false
  noise_seed: 1
cache:
  gigabytes: 8.0
