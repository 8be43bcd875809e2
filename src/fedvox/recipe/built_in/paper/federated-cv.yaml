# Federated training on Common Voice with no seed and no privacy.
data: {train: "???", dev: null}
init: null
rounds: 2000
cohort: 128
evaluate_every: 100
model: {width: 768, blocks: 36, heads: 4, mlp: 3072, dropout: 0.3, layer_drop: 0.3}
client: {epochs: 10, lr: 0.4, batch_seconds: 120, gradient_clip: 1}
server: {optimizer: lamb, lr: 0.006, schedule: exponential, decay_start: 1000, decay_period: 500}
