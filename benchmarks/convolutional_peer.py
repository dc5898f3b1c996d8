"""The convolutional networks of the MCAE paper in PyTorch."""

import torch
from torch import nn


def convolutional_pair(latent: int, width: float, activation: str) -> tuple[nn.Module, nn.Module]:
    """A.4's networks, between flat rows and latent points."""
    activate = {"relu": nn.ReLU, "elu": nn.ELU}[activation]()
    a, b, c, d = (round(channels * width) for channels in (128, 256, 512, 1024))
    torch.manual_seed(0)
    down = nn.Conv2d(3, a, 4, 2), nn.Conv2d(a, b, 4, 2), nn.Conv2d(b, c, 4, 2), nn.Conv2d(c, d, 2)
    up = (
        nn.Sequential(nn.Linear(latent, d * 64), nn.Unflatten(-1, (d, 8, 8))),
        nn.ConvTranspose2d(d, c, 4, 2, 1),
        nn.ConvTranspose2d(c, b, 4, 2, 1),
    )
    encode, decode = ([nn.Sequential(layer, activate) for layer in side] for side in (down, up))
    return (
        nn.Sequential(nn.Unflatten(-1, (3, 32, 32)), *encode, nn.Flatten(-3), nn.Linear(d, latent)),
        nn.Sequential(*decode, nn.Conv2d(b, 3, 1), nn.Flatten(-3), nn.Sigmoid()),
    )
