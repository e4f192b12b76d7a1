"""ResNet-18 and ResNet-50, with timm's layout and parameter names."""

import jax
from flax import nnx
from jax.typing import DTypeLike

from gazejax.models import layers


class ConvNorm(nnx.Module):
    def __init__(
        self, inputs: int, outputs: int, size: int, stride: int, dtype: DTypeLike, rngs: nnx.Rngs
    ):
        self.conv = layers.Conv(inputs, outputs, size, stride, rngs)
        self.bn = layers.batch_norm(outputs, dtype, rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.bn(self.conv(x))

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
        stride: int,
        bottleneck: bool,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ):
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
        else:
            shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
        self.units = nnx.List([ConvNorm(*shape, dtype, rngs) for shape in shapes])
        same_shape = stride == 1 and inputs == self.outputs
        self.downsample = (
            None if same_shape else ConvNorm(inputs, self.outputs, 1, stride, dtype, rngs)
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        y = self.units[0](x)
        for unit in self.units[1:]:
            y = unit(nnx.relu(y))
        return nnx.relu(y + (x if self.downsample is None else self.downsample(x)))


class ResNet(nnx.Module):
    """Normalised (N, H, W, 3) images of any size -> (N, width) pooled features."""

    def __init__(self, depths: tuple[int, ...], bottleneck: bool, dtype: DTypeLike, rngs: nnx.Rngs):
        self.stem = ConvNorm(3, 64, 7, 2, dtype, rngs)
        self.width = 64
        self.stages: nnx.List = nnx.List()
        for stage, depth in enumerate(depths):
            blocks: nnx.List = nnx.List()
            for index in range(depth):
                stride = 2 if stage and not index else 1
                blocks.append(Block(self.width, 64 << stage, stride, bottleneck, dtype, rngs))
                self.width = blocks[-1].outputs
            self.stages.append(blocks)

    def __call__(self, x: jax.Array) -> jax.Array:
        # Pooling commutes with the ReLU, which then has a quarter of the pixels.
        x = nnx.relu(layers.max_pool(self.stem(x)))
        for blocks in self.stages:
            for block in blocks:
                x = block(x)
        return x.mean((1, 2))
