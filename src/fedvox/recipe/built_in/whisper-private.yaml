# Open sentences at a true epsilon of 8, for tens of speakers or more: the biases and norms of Whisper's decoder.
data: {train: "???", dev: null}
init: openai/whisper-tiny
rounds: 30
cohort: 20
evaluate_every: 10
model: {train: [biases, norms], dropout: 0}
augment: {frequency_masks: 0, time_masks: 0}
client: {steps: 1, lr: 1, batch_seconds: 600, gradient_clip: null}
server: {optimizer: adam, lr: 0.002}
privacy: {epsilon: 8, delta: 1e-3, clip: 0.01}
