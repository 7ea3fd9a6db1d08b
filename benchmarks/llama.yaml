# The work of `transformer_peer.py llama`: a Llama with 1.1 billion parameters.
# The benchmarks write random text for it, and set data.path.
model: {name: llama, layers: 22, heads: 32, kv_heads: 4, width: 2048, hidden: 5632, vocabulary: 32000}
data: {path: text.h5, length: 2048}
loss: {name: cross_entropy}
optimizer: {name: adamw, lr: 3e-4, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1}
schedule: {name: constant}
train:
  batch_size: 4
  eval_every: null
  log_every: 10
