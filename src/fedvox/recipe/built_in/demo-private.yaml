# The second half of the demo: 1,200 synthetic users at epsilon 8. init is a run of demo-seed.
data: {train: "synthetic:users", dev: "synthetic:dev"}
init: "???"
rounds: 50
cohort: 120
evaluate_every: 10
model: {width: 64, blocks: 3, heads: 4, mlp: 256, dropout: 0, layer_drop: 0, position_shift: 0}
augment: {frequency_masks: 0, time_masks: 0}
client: {steps: 1, lr: 0.2, batch_seconds: 8}
server: {optimizer: lamb, lr: 0.015, schedule: exponential, decay_start: 25, decay_period: 10}
privacy: {epsilon: 8, delta: 1e-4, clip: 0.01, clipping: global}
