# A small GPT on the characters of Shakespeare's plays, for one GPU. The recipe is that of Andrej
# Karpathy's nanoGPT. It overfits, so use the best model: distnet generate runs/shakespeare --best
model: {name: gpt2, layers: 6, heads: 6, width: 384, dropout: 0.2, bias: false, gelu: exact}
data: {name: shakespeare, length: 256}
optimizer:
  name: adamw
  lr: 1e-3
  betas: [0.9, 0.99]
  weight_decay: 0.1
  clip_norm: 1
  groups: [{match: "*ln_*", weight_decay: 0}]
schedule: {name: cosine, warmup: 100, final: 0.1}
train:
  steps: 5000
  batch_size: 64
  eval_every: 250 steps
  log_every: 50
out: runs/shakespeare
