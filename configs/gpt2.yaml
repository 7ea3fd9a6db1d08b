# GPT-2 with 124 million parameters, from scratch, with the settings of GPT-3's smallest model (Brown
# et al., 2020): half a million tokens a step, here for 10 billion tokens. Give it a corpus:
#     mpirun -n 8 distnet train gpt2.yaml data.path=corpus/
model: {name: gpt2, vocabulary: 50304}  # A multiple of 64 is faster than the tokenizer's 50,257.
data: {path: corpus, length: 1024, tokenizer: "hf:openai-community/gpt2"}
optimizer:
  name: adamw
  lr: 6e-4
  betas: [0.9, 0.95]
  weight_decay: 0.1
  clip_norm: 1
  groups: [{match: "*ln_*", weight_decay: 0}, {match: "*.bias", weight_decay: 0}]
schedule: {name: cosine, warmup: 0.0375, final: 0.1}
train:
  steps: 19073
  batch_size: 512
  micro_batch: 32
  eval_every: 1000 steps
out: runs/gpt2
