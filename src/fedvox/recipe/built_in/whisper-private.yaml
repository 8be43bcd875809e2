# Open sentences at a true epsilon of 8: the biases and norms of Whisper's encoder and decoder.
data: {train: "???", dev: null, public: null}
init: openai/whisper-tiny
rounds: 8
cohort: all
evaluate_every: 8
model: {train: [encoder, biases, norms, "*coder.layer_norm.*"], dropout: 0, generalised_cross_entropy: 0.5}
augment: {frequency_masks: 0, time_masks: 0, packing: 0.25, merge_padding: true}
# One gradient of up to 40 clips or windows. It is longer than the bound, so every user's has the same length.
client: {steps: 1, lr: 1, batch_seconds: 1200, gradient_clip: null}
server: {lr: auto, average: 0.5}
privacy: {epsilon: 8, delta: 1e-3, clip: 0.01}
