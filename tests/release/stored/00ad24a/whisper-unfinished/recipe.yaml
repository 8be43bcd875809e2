format: 1
mode: federated
data:
  train: /tmp/fedvox-stored/train.jsonl
  dev: /tmp/fedvox-stored/dev.jsonl
  teacher: null
  min_confidence: 0.5
init: /tmp/fedvox-stored/seed
seed: 0
rounds: 4
cohort: 4
workers: 1
device: cpu
precision: float32
evaluate_every: 2
checkpoint_seconds: 300.0
tensorboard: false
model:
  architecture: huggingface
  alphabet: ' ''abcdefghijklmnopqrstuvwxyz-'
  language: en
  width: 16
  blocks: 3
  heads: 2
  mlp: 24
  norm: pre
  dropout: 0.0
  layer_drop: 0.0
  position_shift: 0.0
  train:
  - biases
  - norms
  - '*decoder.layer_norm.*'
  lora_rank: 8
  keep_blocks: null
  vocabulary: null
augment:
  frequency_masks: 0
  frequency_width: 30
  time_masks: 0
  time_width: 50
  time_share: 0.1
  start: 0
  voice: 0.0
  room: 0.0
  speed: 0.0
  snr: null
  copies: 1
client:
  steps: 1
  epochs: null
  step_limit: null
  lr: 1.0
  batch_seconds: 360.0
  gradient_clip: null
  prox: 0.0
  scaffold: false
server:
  optimizer: adam
  lr: 0.092
  layer_rates:
    '*out_proj*bias': 0.08
    '*fc2*bias': 0.08
    '*v_proj*bias': 0.2
    '*self_attn_layer_norm*': 0.4
    '*q_proj*bias': 2.2
    '*encoder_attn_layer_norm*': 2.8
  beta1: 0.5
  beta2: 0.999
  eps: 0.00022
  weight_decay: 0.0
  momentum: 0.9
  trust_coefficient: 0.001
  average: 0.7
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
  clipping: dim
  layer_weights: {}
  rescale: true
  noise_layers: null
  sampling: poisson
  bands: 1
  noise_at: server
  colluders: 1
  nodes: 3
  population: 8
  accountant: pld
  disjoint: false
  noise_seed: 1
cache:
  gigabytes: 8.0
report:
  examples: 12
