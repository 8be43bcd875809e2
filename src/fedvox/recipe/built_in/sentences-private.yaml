# Read sentences at a true epsilon of 8 from wav2vec 2.0: its output layer. whisper-private gains far more.
data: {train: "???", dev: null}
init: facebook/wav2vec2-base-960h
rounds: 24
cohort: 50
evaluate_every: 6
model: {train: head, dropout: 0}
augment: {frequency_masks: 0, time_masks: 0}
client: {steps: 1, lr: 0.001, batch_seconds: 120, gradient_clip: null}
server: {optimizer: adam, lr: 0.01, beta1: 0.5, average: 0.8}
privacy: {epsilon: 8, delta: 1e-3, clip: 0.001}
