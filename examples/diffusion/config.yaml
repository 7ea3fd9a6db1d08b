model: {name: "net.py:UNet"}
task: {name: "task.py:Diffusion"}
data: {name: cifar10, augment: [flip]}
optimizer: {name: adam, lr: 1e-3, clip_norm: 1, average: 0.998}
schedule: {name: cosine, warmup: 0.05}
train: {epochs: 15, batch_size: 128, eval_every: 5}
out: runs/diffusion
