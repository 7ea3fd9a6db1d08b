# Fine-tunes a small pretrained encoder to sort a bank's customers' questions into 77 intents.
model: {name: "hf:sentence-transformers/all-MiniLM-L6-v2"}
data: {path: train.csv, val: test.csv, text: text, label: category, length: 128}
optimizer:
  name: adamw
  lr: 2e-4
  weight_decay: 0.01
  clip_norm: 1
  groups: [{match: "*norm.*", weight_decay: 0}, {match: "*.bias", weight_decay: 0}]
schedule: {name: cosine, warmup: 0.05}
train: {epochs: 5, batch_size: 32}
out: runs/intents
