"""The MCAE paper's Eq. 7 in `torch.func`, as the peer to measure against."""

import torch
from torch import nn
from torch.func import jacfwd, jvp, vmap
from torch.utils.flop_counter import FlopCounterMode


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


class TorchStep:
    """One eager Adam step on the same networks, batch and mix-up as the JAX steps."""

    def __init__(
        self, encode: nn.Module, decode: nn.Module, shape: tuple[int, int], on_gpu: bool
    ) -> None:
        device = "cuda" if on_gpu else "cpu"
        self.encode, self.decode = encode.to(device), decode.to(device)
        parameters = [*self.encode.parameters(), *self.decode.parameters()]
        self.optimizer = torch.optim.Adam(parameters, fused=True)
        self.rows = torch.rand(shape, device=device)

    def __call__(self, steps: int = 1) -> float:
        for _ in range(steps):
            zs = self.encode(self.rows)
            share = 1.4 * torch.rand_like(zs[:, :1]) - 0.2
            mixed = share * zs + (1 - share) * zs[torch.randperm(len(zs))]
            probes = torch.randn_like(zs), torch.randn_like(self.rows)
            curvature = vmap(lambda *point: equation_7(self.decode, *point))(mixed, *probes)
            loss = ((self.decode(zs) - self.rows) ** 2).sum(1).mean() + 1e-3 * curvature.mean()
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        return loss.item()

    def flops(self) -> float:
        with FlopCounterMode(display=False) as counter:
            self()
        return counter.get_total_flops()

    def working_bytes(self) -> float:
        """The peak of the memory allocated during a step."""
        with torch.profiler.profile(profile_memory=True) as profile:
            self()
        events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
        changes = [event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())]
        return float(torch.tensor(changes).cumsum(0).max())
