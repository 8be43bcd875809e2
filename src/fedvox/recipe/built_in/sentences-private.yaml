# Read sentences at a true epsilon of 8 from wav2vec 2.0: its output layer. whisper-private gains far more.
data: {train: "???", dev: null, public: null}
init: facebook/wav2vec2-base-960h
rounds: 24
cohort: all
evaluate_every: 6
model: {train: head, dropout: 0}
augment: {frequency_masks: 0, time_masks: 0}
client: {steps: 1, lr: 1, batch_seconds: 300, gradient_clip: null}
server: {lr: auto, average: 0.8}
privacy: {epsilon: 8, delta: 1e-3, clip: 0.01}
