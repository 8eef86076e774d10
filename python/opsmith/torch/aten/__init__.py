"""PyTorch's core operators as formulas. Each takes its result's type, and ATen's arguments by name.

One that raises an `Error`, or lacks an argument, leaves its node to PyTorch.
"""

from opsmith.torch.aten import elementwise, indexing, layers, movement, reductions, windows  # noqa: F401
from opsmith.torch.aten.common import TRANSLATIONS as TRANSLATIONS
