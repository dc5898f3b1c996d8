"""The convolutional networks of the MCAE paper's A.4.

On CPU, each stride-2 layer is one 2 x 2 convolution between blocks of four pixels, since the kernel
gradients of XLA's strided and transposed convolutions are over ten times slower there.
"""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Float

from mcae_jax.arrays.devices import by_platform
from mcae_jax.errors import InputError
from mcae_jax.networks.dense import OUTPUTS, Activation, Output, fan_in_uniform, narrowed

SIDE = 32
Image = Float[Array, "_height _width _channels"]  # A leading _ lets a result differ from its input.
Kernel = Float[Array, "4 4 inputs outputs"]
LAYOUT = "NHWC", "HWIO", "NHWC"


class ConvEncoder(nn.Module):
    outputs: int
    width: float
    activation: Activation

    @nn.compact
    def __call__(self, x: Image) -> Array:
        activate = getattr(jax.nn, self.activation)
        for channels in (128, 256, 512):
            x = activate(Halving(narrowed(channels, self.width))(x))
        # The last two kernels cover their whole input, so they are dense layers.
        x = activate(_dense(narrowed(1024, self.width), x.size)(x.ravel()))
        return _dense(self.outputs, x.size)(x)


class ConvDecoder(nn.Module):
    colours: int
    width: float
    activation: Activation
    output: Output

    @nn.compact
    def __call__(self, z: Array) -> Image:
        activate, first = getattr(jax.nn, self.activation), narrowed(1024, self.width)
        draw = fan_in_uniform(8 * 8 * first)
        x = nn.Dense(8 * 8 * first, use_bias=False, kernel_init=draw)(z).reshape(8, 8, first)
        x = activate(x + self.param("bias", draw, (1, 1, first), jnp.float32))
        for channels in (512, 256):
            x = activate(Doubling(narrowed(channels, self.width))(x))
        return OUTPUTS[self.output](_dense(self.colours, self.colours)(x))


class Halving(nn.Module):
    """`nn.Conv(channels, (4, 4), 2, "VALID")`."""

    channels: int

    @nn.compact
    def __call__(self, x: Image) -> Image:
        kernel, bias = _kernel_and_bias(self, x.shape[-1], self.channels, fan_in=16 * x.shape[-1])
        return by_platform(x, kernel, cpu=_halve_by_blocks, accelerator=_halve) + bias


class Doubling(nn.Module):
    """`nn.ConvTranspose(channels, (4, 4), (2, 2), "SAME")`."""

    channels: int

    @nn.compact
    def __call__(self, x: Image) -> Image:
        # PyTorch takes a transposed layer's fan-in from its outputs.
        kernel, bias = _kernel_and_bias(self, x.shape[-1], self.channels, fan_in=16 * self.channels)
        return by_platform(x, kernel, cpu=_double_by_blocks, accelerator=_double) + bias


def check_image_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 3 or shape[:2] != (SIDE, SIDE):
        raise InputError(
            f"model.network=convolutional needs images of shape ({SIDE}, {SIDE}, channels), "
            f"not {shape}"
        )


def _dense(outputs: int, fan_in: int) -> nn.Dense:
    return nn.Dense(outputs, kernel_init=fan_in_uniform(fan_in), bias_init=fan_in_uniform(fan_in))


def _kernel_and_bias(layer: nn.Module, inputs: int, outputs: int, fan_in: int) -> tuple[Any, Any]:
    """Stored as Flax stores them."""
    kernel = layer.param("kernel", fan_in_uniform(fan_in), (4, 4, inputs, outputs), jnp.float32)
    bias = layer.param("bias", fan_in_uniform(fan_in), (outputs,), jnp.float32)
    return kernel, bias[None, None]


def _halve(x: Image, kernel: Kernel) -> Image:
    return jax.lax.conv_general_dilated(x[None], kernel, (2, 2), "VALID", None, None, LAYOUT)[0]


def _double(x: Image, kernel: Kernel) -> Image:
    return jax.lax.conv_transpose(x[None], kernel, (2, 2), "SAME", dimension_numbers=LAYOUT)[0]


def _halve_by_blocks(x: Image, kernel: Kernel) -> Image:
    half, inputs = len(x) // 2, x.shape[-1]
    blocks = x[: 2 * half, : 2 * half].reshape(half, 2, 2 * half, inputs)
    # Explicit mesh axes allow one split or merge in a reshape.
    blocks = blocks.reshape(half, 2, half, 2, inputs).swapaxes(1, 2)
    kernel = kernel.reshape(2, 2, 2, 2, inputs, -1).swapaxes(1, 2).reshape(2, 2, 4 * inputs, -1)
    return convolve(0, blocks.reshape(half, half, -1), kernel)


def _double_by_blocks(x: Image, kernel: Kernel) -> Image:
    side, inputs = len(x) + 1, x.shape[-1]
    kernel = kernel.reshape(2, 2, 2, 2, inputs, -1)[:, ::-1, :, ::-1]
    kernel = kernel.transpose(0, 2, 4, 1, 3, 5).reshape(2, 2, inputs, -1)
    blocks = convolve(1, x, kernel).reshape(side, side, 2, 2, -1)
    rows = blocks.swapaxes(1, 2).reshape(2 * side, side, 2, -1)
    return rows.reshape(2 * side, 2 * side, -1)[1:-1, 1:-1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def convolve(padding: int, x: Image, kernel: Float[Array, "2 2 inputs outputs"]) -> Image:
    return jax.lax.conv_general_dilated(
        x[None], kernel, (1, 1), [(padding, padding)] * 2, dimension_numbers=LAYOUT
    )[0]


@partial(convolve.defjvp, symbolic_zeros=True)
def _differentiate(padding: int, primals: Any, changes: Any) -> tuple[Image, Any]:
    """Where the kernel is being learnt, matrix products give a much faster backward pass."""
    (x, kernel), (x_change, kernel_change) = primals, changes
    if isinstance(kernel_change, SymbolicZero):
        return convolve(padding, x, kernel), convolve(padding, x_change, kernel)
    change = convolve_as_product(padding, x, kernel_change)
    if not isinstance(x_change, SymbolicZero):
        change += convolve_as_product(padding, x_change, kernel)
    return convolve(padding, x, kernel), change


def convolve_as_product(
    padding: int, x: Image, kernel: Float[Array, "2 2 inputs outputs"]
) -> Image:
    padded = jnp.pad(x, [(padding, padding)] * 2 + [(0, 0)])
    side = len(padded) - 1
    corners = [padded[a : a + side, b : b + side] for a in (0, 1) for b in (0, 1)]
    return jnp.concatenate(corners, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])
