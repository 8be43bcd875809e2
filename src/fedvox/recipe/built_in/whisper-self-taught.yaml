# whisper-private for audio without transcripts, where no larger model can run: in each round the student labels
# the clean clips, and trains on a copy at another speed and in noise.
data: {train: "???", dev: null, teacher: self, min_confidence: 0.7}
init: openai/whisper-tiny
rounds: 10
cohort: 50
evaluate_every: 10
model: {train: [biases, norms, "*decoder.layer_norm.*"], dropout: 0}
augment: {frequency_masks: 0, time_masks: 0, speed: 0.1, snr: 10}
# One gradient of up to 12 clips. Whisper pads each to 30 s.
client: {steps: 1, lr: 1, batch_seconds: 360, gradient_clip: null}
server:
  optimizer: adam
  lr: 0.092
  beta1: 0.5
  # Near the noise's deviation for 60 speakers, so that a run with less noise also lets less into the model.
  eps: 2.2e-4
  average: 0.7
  # These layers' gradients differ in size by a factor of 35. The more sensitive a layer, the lower its rate.
  layer_rates:
    "*out_proj*bias": 0.08
    "*fc2*bias": 0.08
    "*v_proj*bias": 0.2
    "*self_attn_layer_norm*": 0.4
    "*q_proj*bias": 2.2
    "*encoder_attn_layer_norm*": 2.8
privacy: {epsilon: 8, delta: 1e-3, clip: 0.01, clipping: dim, rescale: true}
