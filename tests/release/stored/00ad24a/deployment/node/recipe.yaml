format: 1
mode: federated
data:
  train: flower:nodes
  dev: null
  teacher: null
  min_confidence: 0.5
init: null
seed: 0
rounds: 4
cohort: 4
workers: 1
device: cpu
precision: float32
evaluate_every: 2
checkpoint_seconds: 0.0
tensorboard: false
model:
  architecture: transformer
  alphabet: ' ''abcdefghijklmnopqrstuvwxyz-'
  language: null
  width: 8
  blocks: 1
  heads: 2
  mlp: 8
  norm: pre
  dropout: 0.3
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
  speed: 0.0
  snr: null
  copies: 1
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
  layer_rates: {}
  beta1: 0.9
  beta2: 0.999
  eps: null
  weight_decay: 0.0
  momentum: 0.9
  trust_coefficient: 0.001
  average: 0.0
  schedule: constant
  warmup: 0
  decay_start: 750
  decay_period: 750
  decay_rate: null
privacy:
  epsilon: 8.0
  sigma: null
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
  bands: 1
  noise_at: nodes
  colluders: 1
  nodes: 2
  population: 8
  accountant: rdp
  disjoint: false
  noise_seed: null
cache:
  gigabytes: 8.0
report:
  examples: 12
