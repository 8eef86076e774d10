"""Your own operators in PyTorch and in its exports, and opsmith as a back end of `torch.compile`."""

import torch

from opsmith.torch._backend import backend
from opsmith.torch._exporting import exported_as
from opsmith.torch._kernels import register_kernel
from opsmith.torch._operator import operator
from opsmith.torch._partition import Fallback, fallbacks

__all__ = ["Fallback", "backend", "exported_as", "fallbacks", "operator", "register_kernel"]

# An installed package has an entry point, which PyTorch registers itself.
if "opsmith" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="opsmith")
