model: {name: "net.py:Pair", teacher: runs/cifar10}
task: {name: "task.py:Distillation"}
data: {name: cifar10, augment: [{crop: {pad: 4}}, flip]}
optimizer: {name: sgd, lr: 0.2, momentum: 0.9, nesterov: true, weight_decay: 5e-4}
schedule: {name: cosine, warmup: 0.05}
train: {epochs: 30, batch_size: 256, eval_every: 5}
out: runs/distillation
