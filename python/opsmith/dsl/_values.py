"""Tensors, their elements and their sizes. Each holds its C++ value, which never changes."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from opsmith import _core
from opsmith._arrays import Array
from opsmith.dsl._bridge import call, native
from opsmith.dsl._habits import NO_DATA, refuse, refuse_attribute, refuse_numpy_function

Value = TypeVar("Value")

# NumPy turns `array * tensor` into a call of a ufunc. These are the method for each, and its reflection.
_UFUNC_METHODS = {
    "add": ("__add__", "__radd__"),
    "subtract": ("__sub__", "__rsub__"),
    "multiply": ("__mul__", "__rmul__"),
    "divide": ("__truediv__", "__rtruediv__"),
    "floor_divide": ("__floordiv__", "__rfloordiv__"),
    "remainder": ("__mod__", "__rmod__"),
    "power": ("__pow__", "__rpow__"),
    "matmul": ("__matmul__", "__rmatmul__"),
    "bitwise_and": ("__and__", "__rand__"),
    "bitwise_or": ("__or__", "__ror__"),
    "bitwise_xor": ("__xor__", "__rxor__"),
    "left_shift": ("__lshift__", "__rlshift__"),
    "right_shift": ("__rshift__", "__rrshift__"),
    "less": ("__lt__", "__gt__"),
    "less_equal": ("__le__", "__ge__"),
    "greater": ("__gt__", "__lt__"),
    "greater_equal": ("__ge__", "__le__"),
    "equal": ("__eq__", "__eq__"),
    "not_equal": ("__ne__", "__ne__"),
}


def _operator(symbol: str, is_reflected: bool = False) -> Callable[[Value, object], Value]:
    def apply(self: Value, other: object) -> Value:
        if not isinstance(other, _Value | numbers.Real | np.generic | np.ndarray):
            return NotImplemented  # type: ignore[no-any-return]
        left, right = (other, self) if is_reflected else (self, other)
        result: Value = call(f"operator{symbol}", left=left, right=right)
        return result

    return apply


def _unary(name: str) -> Callable[[Value], Value]:
    return lambda self: call(name, x=self, unused=0)


class _Value:
    __slots__ = ("_value",)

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
        refuse(
            f"got `{self}` where Python wants True or False, but it has no value until the kernel runs; "
            "expected dsl.where, dsl.select, dsl.min, dsl.max, & or |"
        )

    def __float__(self) -> NoReturn:
        refuse(
            f"got `{self}` where Python wants a number, but it has no value until the kernel runs; "
            "expected .astype(dtype) to convert it, and calls such as dsl.sqrt in place of math's"
        )

    __int__ = __float__

    def __round__(self, digits: int | None = None) -> NoReturn:
        refuse(f"got Python's `round` on {self!r}, expected dsl.round(x, x.dtype)")

    def __iter__(self) -> NoReturn:
        refuse(f"got a Python loop over `{self}`, expected dsl.scan, dsl.sum, .sum(axis) or dsl.compute")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: object) -> Any:
        if ufunc.__name__ not in _UFUNC_METHODS or method != "__call__":
            name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
            refuse_numpy_function(name, self)
        if options:
            refuse(f"got {self!r} to store in a NumPy array, expected `a = a + x` in place of `a += x`")
        # A NumPy scalar may arrive as an array of rank 0.
        left, right = (x[()] if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in operands)
        forward, reflected = _UFUNC_METHODS[ufunc.__name__]
        name, other = (forward, right) if left is self else (reflected, left)
        return getattr(self, name)(other) if hasattr(self, name) else NotImplemented

    def __pos__(self: Value) -> Value:
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self})"

    def __copy__(self: Value) -> Value:
        return self

    def __deepcopy__(self: Value, memo: object) -> Value:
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

    def __index__(self) -> NoReturn:
        refuse(
            f"got the size `{self}` where Python wants an int, but it has no value until the kernel runs; "
            'expected dsl.scan or dsl.reduce_axis in place of a loop, or op_mode="static"'
        )

    def astype(self, dtype: DType) -> Expr:
        converted: Expr = call("cast", x=self, dtype=dtype)
        return converted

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

    def astype(self, dtype: DType) -> Expr:
        converted: Expr = call("cast", x=self, dtype=dtype)
        return converted

    if not TYPE_CHECKING:  # A type checker would take it to allow any attribute.
        __getattr__ = refuse_attribute


class Tensor(_Value):
    """One stage of a formula. It holds no data. Its operators broadcast as NumPy's do, and never promote."""

    __slots__ = ()

    @native
    def __str__(self) -> str: ...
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

    @property
    def ndim(self) -> int:
        return self.rank

    def __call__(self, *indices: Scalar) -> Expr:
        element: Expr = call("Tensor.__getitem__", self=self, indices=indices)
        return element

    @overload
    def __getitem__(self, key: Expr | tuple[Expr, ...]) -> Expr: ...
    @overload
    def __getitem__(self, key: object) -> Any: ...
    def __getitem__(self, key: object) -> Any:
        """An element, given a scalar for each axis. Otherwise the tensor that NumPy would give."""
        from opsmith.dsl._indexing import indexed  # It is built on the calls, which import this module.

        return indexed(self, key)

    def __matmul__(self, other: Tensor | Array) -> Tensor:
        return _product(self, other)

    def __rmatmul__(self, other: Array) -> Tensor:  # type: ignore[misc]
        return _product(other, self)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def transpose(self, *axes: Axes | None) -> Tensor:
        """Takes every axis, one by one or in a sequence. With none, it reverses them."""
        is_reversal = not axes or (len(axes) == 1 and axes[0] is None)
        order = list(reversed(range(self.rank))) if is_reversal else _spread(axes)
        if len(order) == 2 and self.rank > 2:
            refuse(
                f"transpose: got 2 axes, expected all {self.rank} of {self} in their new order, as in NumPy"
            )
        moved: Tensor = call("transpose", x=self, axes=order)
        return moved

    def reshape(self, *shape: Size | Sizes) -> Tensor:
        """Takes the sizes one by one or in a sequence. One may be -1."""
        reshaped: Tensor = call("reshape", x=self, shape=_spread(shape))
        return reshaped

    def astype(self, dtype: DType) -> Tensor:
        converted: Tensor = call("cast_to", x=self, dtype=dtype, f1628IntegerFlag=True)
        return converted

    def sum(
        self,
        axis: Axes | None = None,
        dtype: DType | None = None,
        *,
        keepdims: bool = False,
        **others: object,
    ) -> Tensor:
        """Bools and integers are summed in 64 bits, unless `dtype` says otherwise."""
        widest = "uint64" if self.dtype.startswith("uint") else "int64"
        x = self.astype(dtype if dtype is not None else self.dtype if "float" in self.dtype else widest)
        return _reduced("sum", x, axis, others, keepdims=keepdims)

    def mean(
        self,
        axis: Axes | None = None,
        dtype: DType | None = None,
        *,
        keepdims: bool = False,
        **others: object,
    ) -> Tensor:
        """That of bools or integers is a float64, unless `dtype` says otherwise."""
        x = self.astype(dtype if dtype is not None else self.dtype if "float" in self.dtype else "float64")
        return _reduced("mean", x, axis, others, keepdims=keepdims)

    def max(self, axis: Axes | None = None, *, keepdims: bool = False, **others: object) -> Tensor:
        return _reduced("max", self, axis, others, keepdims=keepdims, impl_mode=None)

    def min(self, axis: Axes | None = None, *, keepdims: bool = False, **others: object) -> Tensor:
        return _reduced("min", self, axis, others, keepdims=keepdims, impl_mode=None)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        refuse(
            f"got an assignment to part of {self!r}, which never changes; "
            "expected a new tensor from dsl.where, dsl.set_value, dsl.scatter or dsl.concat"
        )

    def __len__(self) -> NoReturn:
        refuse(f"got `len` of {self!r}, expected x.shape[0], which may be symbolic")

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        refuse(f"got {self!r} where NumPy wants an array, expected {NO_DATA}")

    def __array_function__(self, function: Callable[..., object], *call_details: object) -> NoReturn:
        refuse_numpy_function(function.__name__, self)

    if not TYPE_CHECKING:
        __getattr__ = refuse_attribute


def _spread(arguments: tuple[Any, ...]) -> Sequence[Any]:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    is_packed = len(arguments) == 1 and isinstance(arguments[0], list | tuple | range | np.ndarray)
    return list(arguments[0]) if is_packed else arguments


def _reduced(name: str, x: Tensor, axis: Axes | None, others: Mapping[str, object], **rest: object) -> Tensor:
    for keyword in others:
        expected = {"dim": "`axis`", "keepdim": "`keepdims`"}.get(keyword, "`axis` or `keepdims`")
        refuse(f"{name}: got the keyword `{keyword}`, expected {expected}")
    if isinstance(axis, Tensor | Expr):
        advice = f"; for two tensors, use dsl.{name}(x, y)" if name in ("max", "min") else ""
        refuse(f"{name}: got {axis!r} as the axis, expected an integer or several{advice}")
    axes = list(range(x.rank)) if axis is None else _spread((axis,))
    reduced: Tensor = call(f"reduce_{name}", x=x, axis=axes, **rest)
    if len({each % x.rank for each in axes}) < len(axes):
        refuse(f"{name}: got the axes {list(axes)}, expected each axis of {x} at most once")
    return reduced


def _product(a: Tensor | Array, b: Tensor | Array) -> Tensor:
    """A vector is a row on the left and a column on the right, and the result lacks that axis."""
    is_row, is_column = getattr(a, "ndim", 0) == 1, getattr(b, "ndim", 0) == 1
    a, b = a[None] if is_row else a, b[:, None] if is_column else b
    product: Tensor = call("matmul", a=a, b=b, trans_a=False, trans_b=False, bias=None, dtype=None)
    if is_row or is_column:
        product = product[..., 0 if is_row else slice(None), 0 if is_column else slice(None)]
    return product


Size: TypeAlias = int | Dim
Shape: TypeAlias = tuple[Size, ...]
Sizes: TypeAlias = Sequence[int | Dim | str]  # What converts to a `Shape`.
Axes: TypeAlias = int | Sequence[int]
Scalar: TypeAlias = float | Dim | Expr
Operand: TypeAlias = Tensor | Scalar
DType: TypeAlias = DTypeLike
TensorDesc: TypeAlias = Mapping[str, Any]  # shape, dtype, format, range, ori_shape and ori_format
