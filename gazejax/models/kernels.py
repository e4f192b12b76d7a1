"""The operations whose best form depends on the hardware. Every such choice is made here."""

import contextlib
import contextvars
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike

from gazejax.errors import one_of
from gazejax.models import cpu_kernels, gpu_kernels, pooling


@dataclasses.dataclass(frozen=True)
class Hardware:
    """What a program is made for. `memory` is one device's, in bytes."""

    platform: str
    has_fused_attention: bool = False
    memory: float = math.inf

    @classmethod
    def of(cls, device: Any) -> "Hardware":
        # cuDNN's attention needs an A100 or later.
        is_nvidia = "NVIDIA" in device.device_kind
        fused = is_nvidia and float(device.compute_capability) >= 8
        return cls(
            device.platform, fused, (device.memory_stats() or {}).get("bytes_limit", math.inf)
        )

    @property
    def compiler_options(self) -> dict[str, Any]:
        # cuBLAS adds a bias and a residual in its product. Merged products need cutting up.
        cublas = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_dot_merger_threshold_mb": 0}
        return cublas if self.platform == "gpu" else {}


# Only standard operations, for a program that will run elsewhere.
PORTABLE = Hardware("any")
_chosen: contextvars.ContextVar[Hardware | None] = contextvars.ContextVar("hardware", default=None)


@contextlib.contextmanager
def compiling_for(chosen: Hardware) -> Iterator[None]:
    """Models that are made or traced in this block suit that hardware, and not this machine's."""
    token = _chosen.set(chosen)
    try:
        yield
    finally:
        _chosen.reset(token)


def hardware() -> Hardware:
    return _chosen.get() or Hardware.of(jax.local_devices()[0])


def compute_dtype(precision: str) -> DTypeLike:
    """The activations' type. XLA's CPU backend is slower in bfloat16 than in float32."""
    types = {"float32": jnp.float32, "bfloat16": jnp.bfloat16}
    types["auto"] = jnp.float32 if hardware().platform == "cpu" else jnp.bfloat16
    return types[one_of(precision, types, "model.precision")]


def conv(
    x: jax.Array, kernel: jax.Array, strides: tuple[int, ...], *args: Any, **options: Any
) -> jax.Array:
    """`nnx.Conv`'s hook, for square kernels with a padding of half their size."""
    if hardware().platform == "cpu":
        return cpu_kernels.conv(x, kernel, strides[0])
    return jax.lax.conv_general_dilated(x, kernel, strides, *args, **options)


def max_pool(x: jax.Array) -> jax.Array:
    """3 x 3 at stride 2, of (N, H, W, C). On a CPU and a GPU, XLA's own gradient is costly."""
    if hardware().platform in ("cpu", "gpu"):
        return pooling.max_pool(x)
    return nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


def conv_norm(
    conv: nnx.Conv, norm: Any, x: jax.Array, *, relu: bool, shortcut: jax.Array | None = None
) -> jax.Array:
    """norm(conv(x)) + shortcut, then a ReLU if asked for. `norm` is an `nnx.BatchNorm`."""
    if hardware().platform != "gpu" or norm.use_running_average:
        y = norm(conv(x)) if shortcut is None else norm(conv(x)) + shortcut
        return nnx.relu(y) if relu else y
    scale, bias, (size, _, inputs, outputs) = norm.scale[...], norm.bias[...], conv.kernel.shape
    if size == conv.strides == 1 and outputs >= 4 * inputs:
        y, moments = gpu_kernels.widening_conv_norm(
            x.reshape(-1, inputs), conv.kernel[0, 0], scale, bias, norm.epsilon
        )
        y = y if shortcut is None else y + shortcut.reshape(y.shape)
        y = (gpu_kernels.relu(y) if relu else y).reshape(*x.shape[:3], outputs)
    else:
        y, moments = gpu_kernels.batch_norm(conv(x), scale, bias, shortcut, relu, norm.epsilon)
    _remember(norm, *moments)
    return y


def batch_norm_then_pool(norm: nnx.BatchNorm, x: jax.Array) -> jax.Array:
    """max_pool(relu(norm(x))). Pooling first leaves the later steps a quarter of the pixels."""
    if hardware().platform != "gpu" or norm.use_running_average:
        return nnx.relu(max_pool(norm(x)))
    assert norm.scale is not None and norm.bias is not None
    mean, variance = gpu_kernels.moments(x)
    _remember(norm, mean, variance)
    # Under a negative scale, the least input becomes the greatest output.
    sign = jnp.where(norm.scale[...] < 0, -1, 1).astype(x.dtype)
    gain = norm.scale[...] * jax.lax.rsqrt(variance + norm.epsilon)
    return gpu_kernels.scale_then_relu(
        max_pool(sign * x), sign * gain, norm.bias[...] - mean * gain
    )


def _remember(norm: nnx.BatchNorm, mean: jax.Array, variance: jax.Array) -> None:
    for running, value in ((norm.mean, mean), (norm.var, variance)):
        running[...] += (1 - norm.momentum) * (jax.lax.stop_gradient(value) - running[...])


def _fuses_attention(dtype: DTypeLike) -> bool:
    return hardware().has_fused_attention and dtype == jnp.bfloat16


def padded_length(tokens: int, dtype: DTypeLike) -> int:
    """How many tokens `attention` must be given. cuDNN has no gradient for an odd number."""
    return tokens + tokens % 2 if _fuses_attention(dtype) else tokens


def attention(query: jax.Array, key: jax.Array, value: jax.Array, length: int) -> jax.Array:
    """softmax(query key^T / sqrt(H)) value, of (N, tokens, heads, H) arrays.

    Only the first `length` keys count: any others are padding. cuDNN's kernel never writes the
    (tokens, tokens) scores to memory.
    """
    if hardware().platform == "cpu":
        return cpu_kernels.attention(query, key, value)
    options: dict[str, Any] = {}
    if length < key.shape[1]:
        lengths = jnp.full(len(key), length, jnp.int32)
        options |= {"query_seq_lengths": lengths, "key_value_seq_lengths": lengths}
    if _fuses_attention(query.dtype) and query.shape == key.shape:
        options["implementation"] = "cudnn"
    return jax.nn.dot_product_attention(query, key, value, **options)


def exceeds_memory(activation_bytes: float) -> bool:
    """Whether a global batch's saved activations would crowd the devices of the current mesh."""
    devices = max(jax.sharding.get_abstract_mesh().size, 1)
    return activation_bytes / devices > 0.5 * hardware().memory
