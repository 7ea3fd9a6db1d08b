# A Llama whose products are large enough for FP8, and that takes 1,000 steps in seconds on a GPU.
# `convergence.py fp8` sets its text, its steps and its batch.
model: {name: llama, layers: 6, heads: 16, kv_heads: 4, width: 1024, vocabulary: 50304}
data: {path: corpus, length: 512, tokenizer: "hf:openai-community/gpt2"}
optimizer:
  name: adamw
  lr: 3e-4
  betas: [0.9, 0.95]
  weight_decay: 0.1
  clip_norm: 1
  groups: [{match: "*norm.*", weight_decay: 0}]
schedule: {name: cosine, warmup: 0.2, final: 0.1}
train: {steps: 1000, batch_size: 8}
