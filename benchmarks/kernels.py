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


# For each backbone and batch: each kernel, and what takes its place without it.
xlas_pool = kernels.compiling_for(kernels.PORTABLE)(kernels.max_pool)
CASES = {
    ("resnet18", (64, 64, 128)): {
        "convolutions as products": (cpu_kernels, "conv", xlas_conv),
        "Winograd's transform": (cpu_kernels, "_winograd", unfolded),
        "max pooling": (kernels, "max_pool", xlas_pool),
    },
    ("vit_tiny", (16, 224, 224)): {
        "attention": (cpu_kernels, "attention", jax.nn.dot_product_attention),
    },
}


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
    for case, without in CASES.items():
        print(f"{case}: {(ours := seconds(*case)):.2f} s", flush=True)
        for kernel, replacement in without.items():
            with mock.patch.object(*replacement):
                print(f"  without {kernel}: {seconds(*case) / ours:.2f} times as long", flush=True)
