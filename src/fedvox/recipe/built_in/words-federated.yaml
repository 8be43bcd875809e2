# Spoken words, federated without noise, for about 1,500 speakers. init is a run of words-seed.
data: {train: "???", dev: null}
init: "???"
rounds: 700
cohort: 12
evaluate_every: 100
model: {width: 64, blocks: 3, heads: 4, mlp: 256, dropout: 0, layer_drop: 0, position_shift: 0.1}
augment: {frequency_masks: 2, frequency_width: 12, time_masks: 2, time_share: 0.08, voice: 0.5, room: 0.3}
client: {epochs: 1, lr: 0.1, batch_seconds: 8}
server:
  optimizer: lamb
  lr: 0.007
  beta2: 0.98
  weight_decay: 0.1
  warmup: 10
  schedule: exponential
  decay_start: 350
  decay_period: 70
