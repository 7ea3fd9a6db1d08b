model: {name: "net.py:Encoder"}
task: {name: "task.py:SimCLR"}
data: {name: cifar10}
optimizer: {name: adamw, lr: 2e-3, weight_decay: 0.01}
schedule: {name: cosine, warmup: 0.1}
train: {epochs: 20, batch_size: 512, eval_every: 5}
out: runs/simclr
