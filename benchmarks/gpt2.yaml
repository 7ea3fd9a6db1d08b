# The work of `transformer_peer.py gpt2`: GPT-2 with 124 million parameters.
# The benchmarks write random text for it, and set data.path.
model: {name: gpt2, layers: 12, heads: 12, width: 768, vocabulary: 50304}
data: {path: text.h5, length: 1024}
loss: {name: cross_entropy}
optimizer: {name: adamw, lr: 3e-4, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1}
schedule: {name: constant}
train:
  batch_size: 32
  eval_every: null
  log_every: 10
