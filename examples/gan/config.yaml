model: {name: "net.py:GAN"}
task: {name: "task.py:Adversarial"}
data: {name: cifar10, augment: [flip]}
# Each trains the part of the model that has its name.
optimizers:
  discriminator: {name: adam, lr: 2e-4, betas: [0.5, 0.999]}
  generator: {name: adam, lr: 2e-4, betas: [0.5, 0.999], average: 0.998}
train: {epochs: 25, batch_size: 128, eval_every: 5}
out: runs/gan
