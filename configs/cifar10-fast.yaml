# CIFAR-10 to 94% in ten epochs, after the speed records:
# - the network and Muon are Keller Jordan's (https://github.com/KellerJordan/cifar10-airbench),
# - the batch, the jitter and SGD's settings hiverge's (https://github.com/hiverge/cifar10-speedrun),
# - and starting on smaller images, with Muon's rate, Fulcrum Research's.
# With the whitening layer frozen, the backward pass ends one convolution earlier.
model: {name: airbench, freeze: whiten.bias}
data:
  name: cifar10
  augment:
    - flip: {alternate: true}
    - crop: {pad: 2}
    - color_jitter: {brightness: 0.07, contrast: 0.13, saturation: 0}
  progressive_resize: [{size: 24, until: 0.45}]
loss: {name: cross_entropy, label_smoothing: 0.09}
optimizer:
  name: muon
  lr: 0.2255
  momentum: 0.655
  nesterov: true
  iterations: 3
  rescale: true
  # These follow SGD. The records sum the loss over the batch, with rates of 0.0573 and 0.5415 and a
  # weight decay of 0.0016 / rate. For a mean, rates are 1,536 times those and decays 1 / 1,536.
  groups:
    - {match: "*.norm?.bias", lr: 88.01, weight_decay: 1.818e-5, momentum: 0.825}
    - {match: head.weight, lr: 831.7, weight_decay: 1.924e-6, momentum: 0.825, orthogonalize: false}
schedule: {name: linear}
train:
  steps: 310
  batch_size: 1536
  norm_group: batch
  # About the batch size, which gives FP16 gradients the size that they have in the records.
  loss_scale: {initial: 2048}
  eval_every: null
  tta: 2
out: runs/cifar10-fast
