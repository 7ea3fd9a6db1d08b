# The work of `transformer_peer.py vit`: ViT-B/16 at ImageNet's sizes.
# Its head starts at zero, but no longer is after the first of the steps that warm up.
model: {name: vit, patch: 16, depth: 12, heads: 12, width: 768}
data: {name: synthetic, shape: [224, 224, 3], classes: 1000, samples: 512}
loss: {name: cross_entropy}
optimizer: {name: adamw, lr: 3e-4, betas: [0.9, 0.95], weight_decay: 0.1, clip_norm: 1}
schedule: {name: constant}
train:
  batch_size: 128
  eval_every: null
  log_every: 10
