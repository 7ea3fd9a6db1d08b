"""An encoder, the projector whose outputs are compared, and a linear probe."""

import distnet as dn
from distnet import nn


class Encoder(nn.Module):
    def __init__(self, shape: tuple[int, ...], classes: int, width: int = 64) -> None:
        features = 8 * width
        resnet = dn.models.resnet18(shape, features, stem="small", width=width)
        self.encoder = nn.Sequential(resnet, nn.BatchNorm(features), nn.ReLU())
        self.projector = nn.Sequential(
            nn.Linear(features, features),
            nn.BatchNorm(features),
            nn.ReLU(),
            nn.Linear(features, 128),
        )
        self.probe = nn.Linear(features, classes)
