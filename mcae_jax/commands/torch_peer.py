"""The MCAE paper's Eq. 7 in `torch.func`, as the peer to measure against."""

import torch
from torch import nn
from torch.func import jacfwd, jvp, vmap
from torch.utils.flop_counter import FlopCounterMode

from mcae_jax.losses.curvature import MIXUP_ETA
from mcae_jax.training.benchmark import ALPHA, Contender


def equation_7(
    decode: nn.Module, z: torch.Tensor, v: torch.Tensor, w: torch.Tensor
) -> torch.Tensor:
    def project(z: torch.Tensor) -> torch.Tensor:
        jacobian = jacfwd(decode)(z)
        return jacobian @ (torch.linalg.inv(jacobian.T @ jacobian) @ (jacobian.T @ w))

    jacobian = jacfwd(decode)(z)
    directions = torch.stack([v, torch.linalg.inv(jacobian.T @ jacobian) @ v])
    # Mapping over both directions computes the projection's own Jacobian once.
    along = vmap(lambda direction: jvp(project, (z,), (direction,))[1])(directions)
    return along[0] @ along[1]


def dense_pair(columns: int, hidden: tuple[int, ...], latent: int) -> tuple[nn.Module, nn.Module]:
    def mlp(inputs: int, outputs: int) -> list[nn.Module]:
        layers = []
        for width in hidden:
            layers += [nn.Linear(inputs, width), nn.ELU()]
            inputs = width
        return [*layers, nn.Linear(inputs, outputs)]

    torch.manual_seed(0)
    return nn.Sequential(*mlp(columns, latent)), nn.Sequential(*mlp(latent, columns), nn.Sigmoid())


def torch_contender(
    encode: nn.Module, decode: nn.Module, shape: tuple[int, int], device: str
) -> Contender:
    """Eager Adam steps on the same networks, batch and mix-up as the JAX steps."""
    encode, decode, rows = encode.to(device), decode.to(device), torch.rand(shape, device=device)
    optimizer = torch.optim.Adam([*encode.parameters(), *decode.parameters()], fused=True)

    def advance(count: int) -> float:
        for _ in range(count):
            zs = encode(rows)
            share = (1 + 2 * MIXUP_ETA) * torch.rand_like(zs[:, :1]) - MIXUP_ETA
            mixed = share * zs + (1 - share) * zs[torch.randperm(len(zs), device=device)]
            probes = torch.randn_like(zs), torch.randn_like(rows)
            curvature = vmap(lambda *point: equation_7(decode, *point))(mixed, *probes)
            loss = ((decode(zs) - rows) ** 2).sum(1).mean() + ALPHA * curvature.mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()  # It waits for the device.

    with FlopCounterMode(display=False) as counter:
        advance(1)
    return Contender(advance, gflop=counter.get_total_flops() / 1e9)
