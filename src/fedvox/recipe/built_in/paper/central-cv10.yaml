# The seed trained on 10% of Common Voice's speakers, in English, French or German.
mode: central
data: {train: "???", dev: null}
rounds: 300000  # our choice: the paper trains for 300k to 600k steps, until convergence
cohort: 8  # batches a step, one for each of the paper's 8 GPUs
evaluate_every: 5000
model: {width: 768, blocks: 36, heads: 4, mlp: 3072, dropout: 0.4, layer_drop: 0.4}
client: {batch_seconds: 216, gradient_clip: 1}
server: {optimizer: lars, lr: 0.5, schedule: exponential, decay_start: 100000, decay_period: 25000, decay_rate: 0.5}
