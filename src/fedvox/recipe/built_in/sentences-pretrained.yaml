# Read sentences, without noise, for tens of speakers: LoRA on the top of a frozen wav2vec 2.0.
data: {train: "???", dev: null}
init: facebook/wav2vec2-base-960h
rounds: 450
cohort: 4
evaluate_every: 150
model: {train: [head, "lora:4", "norms:4", "biases:4"], lora_rank: 16, dropout: 0}
augment: {frequency_masks: 0, time_masks: 0}
client: {steps: 1, lr: 0.1, batch_seconds: 8}
server:
  optimizer: adam
  lr: 0.002
  beta2: 0.98
  warmup: 20
  schedule: exponential
  decay_start: 350
  decay_period: 70
  average: 0.95
