"""The operator DSL, with the names that it has in C++. Each call only writes a formula down."""

# ruff: noqa: F401, F403

import builtins as _builtins
from typing import TYPE_CHECKING as _TYPE_CHECKING

from opsmith.dsl import _habits
from opsmith.dsl import para_check as para_check
from opsmith.dsl import shape_util as shape_util
from opsmith.dsl._building import *
from opsmith.dsl._elementwise import *
from opsmith.dsl._formulas import *
from opsmith.dsl._fourier import *
from opsmith.dsl._gradients import *
from opsmith.dsl._movement import *
from opsmith.dsl._recurrences import *
from opsmith.dsl._reductions import *
from opsmith.dsl._registry import register_op_compute as register_op_compute
from opsmith.dsl._registry import register_operator as register_operator
from opsmith.dsl._values import Dim as Dim
from opsmith.dsl._values import Expr as Expr
from opsmith.dsl._values import Tensor as Tensor
from opsmith.dsl._values import TensorDesc as TensorDesc
from opsmith.dsl._windows import *

f16, bf16, f32, f64 = "float16", "bfloat16", "float32", "float64"
i8, i16, i32, i64 = "int8", "int16", "int32", "int64"
u8, u16, u32, u64 = "uint8", "uint16", "uint32", "uint64"
boolean = "bool"


def _is_of_the_dsl(name: str, value: object) -> bool:
    """The modules above also have names that they import for themselves."""
    home = getattr(value, "__module__", getattr(value, "__name__", __name__))
    return not name.startswith("_") and str(home).startswith(__name__)


_names = [name for name, value in globals().items() if _is_of_the_dsl(name, value)]
if not _TYPE_CHECKING:
    __all__ = [
        name for name in _names if not hasattr(_builtins, name)
    ]  # `import *` leaves Python's `sum` alone.

    def __getattr__(name: str) -> object:
        _habits.refuse_function(name)
