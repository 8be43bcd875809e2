"""Matrix products on a CPU, by the faster of PyTorch's two libraries.

PyTorch multiplies float32 with MKL and bfloat16 with oneDNN. MKL leaves the AVX-512 units of AMD processors
idle, and there oneDNN is twice as fast in float32 too. But oneDNN compiles a kernel for every new shape,
which takes about 2 ms, so its callers keep their shapes few.
"""

import os

import torch
from torch import Tensor

from fedvox.models.core.hardware import cpu_capabilities

HAS_BOTH_LIBRARIES = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
_CPU = cpu_capabilities()
MKL_IS_SLOW = bool(HAS_BOTH_LIBRARIES and "AMD" in str(_CPU.get("cpu_name")) and _CPU.get("avx512_f"))
NARROWEST = 128  # channels. A narrower model gains less from oneDNN than its calls cost.
KERNEL_CACHE_VARIABLES = "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"  # oneDNN's, and PyTorch's


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two matrices, without a gradient."""
    # Of a layer's three sizes, the smallest may count a batch's frames. The other two count channels.
    if MKL_IS_SLOW and left.dtype == torch.float32 and sorted((len(left), *right.shape))[1] >= NARROWEST:
        return onednn_linear(left, right.T)
    return left.mm(right)


def onednn_linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    """`functional.linear` and then the activation, without a gradient."""
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, activation, [], "")


def keep_few_kernels() -> None:
    """For work whose shapes seldom repeat. By default 1,024 kernels are kept, which take 500 MiB a process.

    Each variable is read once, when the process first uses oneDNN.
    """
    for variable in KERNEL_CACHE_VARIABLES:
        os.environ.setdefault(variable, "128")


def common_size(size: int, least_step: int = 8) -> int:
    """The next of a few sizes: multiples of `least_step`, and at most 16 for each doubling."""
    step = max(least_step, 1 << max(0, size.bit_length() - 5))
    return -(-size // step) * step
