# Open sentences in 25 languages at a true epsilon of 8: the norms and biases of Parakeet's upper encoder.
data: {train: "???", dev: null, public: null}
init: nvidia/parakeet-tdt-0.6b-v3
rounds: 6
cohort: all
evaluate_every: 6
workers: 1  # with a thread for each core. Every further worker would hold the whole model again.
# The pattern is the biases of a transducer's decoder, or those of a Parakeet CTC model's ctc_head.
model: {train: ["encoder:67%", "[cd]*bias*"], dropout: 0}
augment: {frequency_masks: 0, time_masks: 0}
# One gradient of up to 10 minutes of speech. It is longer than the bound, so every user's has the same length.
client: {steps: 1, lr: 1, batch_seconds: 600, gradient_clip: null}
server: {lr: auto, average: 0.5}
privacy: {epsilon: 8, delta: 1e-3, clip: 0.01}
