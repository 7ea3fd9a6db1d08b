# A tiny GPT on the characters of Shakespeare's plays, which a CPU trains in a minute or two. The
# recipe is that of Andrej Karpathy's nanoGPT.
model: {name: gpt2, layers: 4, heads: 4, width: 128, bias: false, gelu: exact}
data: {name: shakespeare, length: 64}
optimizer:
  name: adamw
  lr: 1e-3
  betas: [0.9, 0.99]
  weight_decay: 0.1
  clip_norm: 1
  groups: [{match: "*ln_*", weight_decay: 0}]
schedule: {name: cosine, warmup: 100, final: 0.1}
train:
  steps: 2000
  batch_size: 12
  eval_every: 500 steps
  log_every: 50
out: runs/shakespeare-small
