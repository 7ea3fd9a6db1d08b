# The work of `transformer_peer.py small-gpt`: a GPT for two CPU cores.
# The benchmarks write random text for it, and set data.path.
model: {name: gpt2, layers: 4, heads: 4, width: 256, vocabulary: 4096}
data: {path: text.h5, length: 256}
loss: {name: cross_entropy}
optimizer: {name: adamw, lr: 3e-4, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1}
schedule: {name: constant}
train:
  batch_size: 8
  eval_every: null
  log_every: 10
