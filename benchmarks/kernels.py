"""What each of the CPU kernels gains over XLA's own, in a backbone's forward and backward pass.

python benchmarks/kernels.py
"""

import timeit
from unittest import mock

from gazejax import runtime

runtime.configure()

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
from flax import nnx  # noqa: E402

from gazejax.models import arrays, backbones, cpu_kernels, kernels  # noqa: E402


def xlas_conv(x, kernel, stride=1):
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=layout)


def unfolded(x, kernel):
    return cpu_kernels._unfolded(x, kernel, 1)


# Each kernel, and what takes its place without it.
WITHOUT = {
    "convolutions as products": (cpu_kernels, "conv", xlas_conv),
    "Winograd's transform": (cpu_kernels, "_winograd", unfolded),
    "maps two rows high": (cpu_kernels, "_two_rows", unfolded),
    "the product's gradient": (cpu_kernels, "matmul", jnp.matmul),
    "max pooling": (kernels, "max_pool", kernels.compiling_for(kernels.PORTABLE)(kernels.max_pool)),
}
CASES = [
    ("resnet18", (64, 64, 128), WITHOUT),
    ("vit_tiny", (64, 64, 64), ["the product's gradient"]),
]


def seconds(name, shape):
    jax.clear_caches()
    model = backbones.get(name).build(shape[1:], jnp.float32, nnx.Rngs(0))
    values, images = arrays.of(model), jax.random.normal(jax.random.key(0), (*shape, 3))
    gradient = jax.jit(jax.grad(lambda v, x: jnp.square(arrays.bind(model, v)(x)).mean()))
    times = timeit.repeat(
        lambda: jax.block_until_ready(gradient(values, images)), number=1, repeat=4
    )
    return min(times)


if __name__ == "__main__":
    for name, shape, removed in CASES:
        ours = seconds(name, shape)
        print(f"{name}, {shape[0]} images of {shape[1]} x {shape[2]}: {ours:.2f} s", flush=True)
        for kernel in removed:
            with mock.patch.object(*WITHOUT[kernel]):
                print(
                    f"  without {kernel}: {seconds(name, shape) / ours:.2f} times as long",
                    flush=True,
                )
