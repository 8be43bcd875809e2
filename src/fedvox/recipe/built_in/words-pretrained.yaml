# Spoken words at a true epsilon of 8, for about 1,500 speakers: a new head on a frozen wav2vec 2.0.
data: {train: "???", dev: null}
init: facebook/wav2vec2-base-960h
rounds: 40
cohort: 700
evaluate_every: 10
model:
  keep_blocks: 7
  train: head
  dropout: 0
  # Your own commands go here. The list is published, so do not take it from the users' text.
  vocabulary: [bed, cat, down, happy, left, no, right, stop, up, yes]
augment: {frequency_masks: 0, time_masks: 0}
client: {steps: 1, lr: 1, batch_seconds: 16, gradient_clip: null}
server: {optimizer: adam, lr: 0.03, beta1: 0.5, average: 0.8}
privacy: {epsilon: 8, delta: 1e-4, clip: 0.1}
