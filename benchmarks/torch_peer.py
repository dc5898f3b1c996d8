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


class TorchStep:
    """One eager Adam step on the same networks, batch and mix-up as the JAX steps."""

    def __init__(
        self, columns: int, hidden: tuple[int, ...], latent: int, batch: int, on_gpu: bool
    ) -> None:
        def mlp(inputs: int, outputs: int) -> list[nn.Module]:
            layers = []
            for width in hidden:
                layers += [nn.Linear(inputs, width), nn.ELU()]
                inputs = width
            return [*layers, nn.Linear(inputs, outputs)]

        torch.manual_seed(0)
        device = "cuda" if on_gpu else "cpu"
        self.encode = nn.Sequential(*mlp(columns, latent)).to(device)
        self.decode = nn.Sequential(*mlp(latent, columns), nn.Sigmoid()).to(device)
        parameters = [*self.encode.parameters(), *self.decode.parameters()]
        self.optimizer = torch.optim.Adam(parameters, fused=True)
        self.rows = torch.rand(batch, columns, device=device)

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
