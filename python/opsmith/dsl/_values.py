"""Tensors, their elements and their sizes. Each holds its C++ value, which never changes."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from opsmith import _core
from opsmith._errors import Error
from opsmith.dsl._bridge import call, native

T = TypeVar("T")


def _operator(symbol: str, is_reflected: bool = False) -> Callable[[T, object], T]:
    def apply(self: T, other: object) -> T:
        if not isinstance(other, _Value | numbers.Real | np.generic):
            return NotImplemented  # type: ignore[no-any-return]
        left, right = (other, self) if is_reflected else (self, other)
        result: T = call(f"operator{symbol}", left=left, right=right)
        return result

    return apply


def _unary(name: str) -> Callable[[T], T]:
    return lambda self: call(name, x=self, unused=0)


class _Value:
    __slots__ = ("_value",)
    __array_ufunc__ = None  # NumPy's scalars then leave `scalar * tensor` to us.

    _value: _core.Opaque

    __add__, __radd__ = _operator("+"), _operator("+", is_reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", is_reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", is_reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", is_reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", is_reflected=True)
    __pow__, __rpow__ = _operator("**"), _operator("**", is_reflected=True)
    __and__, __rand__ = _operator("&"), _operator("&", is_reflected=True)
    __or__, __ror__ = _operator("|"), _operator("|", is_reflected=True)
    __xor__, __rxor__ = _operator("^"), _operator("^", is_reflected=True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", is_reflected=True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", is_reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __neg__, __invert__, __abs__ = _unary("negative"), _unary("operator~"), _unary("abs")
    __hash__ = object.__hash__

    def __init__(self) -> None:
        raise TypeError(f"a {type(self).__name__} comes from a call, such as `placeholder` or `constant`")

    def __bool__(self) -> NoReturn:
        raise Error(
            f"got `{self}` where Python wants True or False, but it has no value until the kernel runs; "
            "expected dsl.select, vsel, dsl.min, dsl.max, & or |"
        )

    def __iter__(self) -> NoReturn:
        raise Error(f"got a Python loop over `{self}`, expected dsl.sum, reduce_sum or compute")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self})"

    def __copy__(self: T) -> T:
        return self

    def __deepcopy__(self: T, memo: object) -> T:
        return self


class Dim(_Value):
    """A size that is known only at run time. One that is known now is an int."""

    __slots__ = ()

    def __init__(self, symbol: str) -> None:
        self._value = call("_symbol", symbol=symbol)._value

    def __eq__(self, other: object) -> bool:  # type: ignore[override]
        """Whether both are always equal."""
        if isinstance(other, Expr | Tensor):
            return NotImplemented
        return isinstance(other, Dim) and str(self) == str(other)

    def __ne__(self, other: object) -> bool:  # type: ignore[override]
        if isinstance(other, Expr | Tensor):
            return NotImplemented
        return not self == other

    def __hash__(self) -> int:
        return hash(str(self))

    @native
    def __str__(self) -> str: ...
    @native
    def evaluate(self, sizes: Mapping[str, int]) -> int: ...
    @native
    def symbols(self) -> list[str]: ...


class Expr(_Value):
    """One element of a formula, or an index."""

    __slots__ = ()

    @native
    def __str__(self) -> str: ...
    @property
    @native
    def dtype(self) -> str: ...


class Tensor(_Value):
    """One stage of a formula. It holds no data. Its operators broadcast as NumPy's do, and never promote."""

    __slots__ = ()

    @native
    def __str__(self) -> str: ...
    @native
    def __getitem__(self, indices: Scalar | Sequence[Scalar]) -> Expr: ...
    @property
    @native
    def shape(self) -> Shape: ...
    @property
    @native
    def stored_shape(self) -> Shape: ...
    @property
    @native
    def dtype(self) -> str: ...
    @property
    @native
    def format(self) -> str: ...
    @property
    @native
    def ori_format(self) -> str: ...
    @property
    @native
    def name(self) -> str: ...

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def ori_shape(self) -> Shape:
        return self.shape

    def __call__(self, *indices: Scalar) -> Expr:
        return self[indices]

    def __matmul__(self, other: Tensor) -> Tensor:
        product: Tensor = call("matmul", a=self, b=other, trans_a=False, trans_b=False, bias=None, dtype=None)
        return product


Size: TypeAlias = int | Dim
Shape: TypeAlias = tuple[Size, ...]
Sizes: TypeAlias = Sequence[int | Dim | str]  # What converts to a `Shape`.
Axes: TypeAlias = int | Sequence[int]
Scalar: TypeAlias = float | Dim | Expr
Operand: TypeAlias = Tensor | Scalar
DType: TypeAlias = DTypeLike
TensorDesc: TypeAlias = Mapping[str, Any]  # shape, dtype, format, range, ori_shape and ori_format
