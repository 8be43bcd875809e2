# The seed trained on all of LibriSpeech.
mode: central
data: {train: "???", dev: null}
rounds: 500000  # our choice: the paper trains for 300k to 600k steps, until convergence
cohort: 8  # batches a step, one for each of the paper's 8 GPUs
evaluate_every: 5000
model: {width: 768, blocks: 36, heads: 4, mlp: 3072, dropout: 0.3, layer_drop: 0.3}
client: {batch_seconds: 240, gradient_clip: 1}
server: {optimizer: lars, lr: 0.5, schedule: exponential, decay_start: 250000, decay_period: 50000, decay_rate: 0.5}
