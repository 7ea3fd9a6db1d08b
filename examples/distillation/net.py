"""A ResNet-20 beside the trained ResNet-9 that teaches it."""

import distnet as dn
from distnet import nn


class Pair(nn.Module):
    def __init__(self, shape: tuple[int, ...], classes: int, teacher: str) -> None:
        self.student = dn.models.resnet20(shape, classes)
        self.teacher = dn.models.resnet9(shape, classes)
        dn.load_weights(self.teacher, teacher)
        self.teacher.eval().freeze()
