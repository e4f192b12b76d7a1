"""ResNets, with timm's layout and parameter names."""

import jax
from flax import nnx
from jax.typing import DTypeLike

from gazejax.models import kernels, layers

# About how many values a step saves for the gradient, for each pixel of its pictures.
_SAVED_BY_BASIC_BLOCKS, _SAVED_BY_BOTTLENECKS = 100, 400


class ConvNorm(nnx.Module):
    """A convolution and its BatchNorm."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        *,
        size: int,
        stride: int = 1,
    ):
        self.conv = layers.conv(inputs, outputs, rngs, size=size, stride=stride)
        self.bn = layers.batch_norm(outputs, dtype, rngs)

    def __call__(self, x: jax.Array, *, relu: bool, shortcut: jax.Array | None = None) -> jax.Array:
        return kernels.conv_norm(self.conv, self.bn, x, relu=relu, shortcut=shortcut)

    def fix(self) -> None:
        """Makes the weights and statistics constants, so a step takes no gradient for them."""
        self.eval()
        for layer, name in ((self.conv, "kernel"), (self.bn, "scale"), (self.bn, "bias")):
            setattr(layer, name, nnx.Variable(getattr(layer, name)[...]))


class Block(nnx.Module):
    """A basic block of two 3 x 3 convolutions, or a 1-3-1 bottleneck four times as wide."""

    def __init__(
        self,
        inputs: int,
        width: int,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
        *,
        stride: int,
        bottleneck: bool,
    ):
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            units = [
                ConvNorm(inputs, width, dtype, rngs, size=1),
                ConvNorm(width, width, dtype, rngs, size=3, stride=stride),
                ConvNorm(width, self.outputs, dtype, rngs, size=1),
            ]
        else:
            units = [
                ConvNorm(inputs, width, dtype, rngs, size=3, stride=stride),
                ConvNorm(width, width, dtype, rngs, size=3),
            ]
        self.units = nnx.List(units)
        same_shape = stride == 1 and inputs == self.outputs
        self.downsample = (
            None
            if same_shape
            else ConvNorm(inputs, self.outputs, dtype, rngs, size=1, stride=stride)
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        shortcut = x if self.downsample is None else self.downsample(x, relu=False)
        for unit in self.units[:-1]:
            x = unit(x, relu=True)
        return self.units[-1](x, relu=True, shortcut=shortcut)


class ResNet(nnx.Module):
    """Normalised (N, H, W, 3) images of any size -> (N, width) pooled features.

    `depths` counts each stage's blocks. Where a batch would not fit in a device's memory, each
    block is computed again for its gradient, which changes no result.
    """

    def __init__(self, depths: tuple[int, ...], bottleneck: bool, dtype: DTypeLike, rngs: nnx.Rngs):
        self.stem = ConvNorm(3, 64, dtype, rngs, size=7, stride=2)
        self.width = 64
        self.saved_values = _SAVED_BY_BOTTLENECKS if bottleneck else _SAVED_BY_BASIC_BLOCKS
        self.stages: nnx.List = nnx.List()
        for stage, depth in enumerate(depths):
            blocks: nnx.List = nnx.List()
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                block = Block(
                    self.width, 64 * 2**stage, dtype, rngs, stride=stride, bottleneck=bottleneck
                )
                blocks.append(block)
                self.width = block.outputs
            self.stages.append(blocks)

    def __call__(self, x: jax.Array) -> jax.Array:
        # An export's batch has a symbolic size, and takes no gradient.
        pixels = x.size // 3 if isinstance(x.size, int) else 0
        recompute = kernels.exceeds_memory(pixels * self.saved_values * x.dtype.itemsize)
        apply_block = nnx.remat(Block.__call__) if recompute else Block.__call__
        x = kernels.batch_norm_then_pool(self.stem.bn, self.stem.conv(x))
        for blocks in self.stages:
            for block in blocks:
                x = apply_block(block, x)
        return x.mean((1, 2))
