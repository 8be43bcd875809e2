# A small seed for spoken words, trained centrally on synthetic speech unless data.train is given.
mode: central
data: {train: "synthetic:seed", dev: "synthetic:seed-dev"}
rounds: 4500
cohort: 2
evaluate_every: 500
model: {width: 64, blocks: 3, heads: 4, mlp: 256, dropout: 0, layer_drop: 0, position_shift: 0.1}
augment: {frequency_masks: 2, frequency_width: 12, time_masks: 2, time_share: 0.08, voice: 0.8, room: 0.8}
client: {batch_seconds: 14}
server:
  optimizer: adamw
  lr: 0.003
  beta2: 0.98
  weight_decay: 0.1
  warmup: 100
  schedule: exponential
  decay_start: 2500
  decay_period: 330
