"""What to write in place of the habits of NumPy and PyTorch that a formula cannot follow."""

from __future__ import annotations

from typing import NoReturn

from opsmith._errors import Error, MissingAttribute, error_at
from opsmith.dsl._bridge import users_line

NO_DATA = "dsl.interpret or a kernel from dsl.build, since a formula holds no data"

_SAME_NAME = "abs sqrt rsqrt exp expm1 log log1p tanh sigmoid erf sin cos tan sinh cosh"
_INVERSES = "sin cos tan sinh cosh tanh"

# Each key lists the methods and functions that have one answer.
_ANSWERS = {
    **{name: f"dsl.{name}(x)" for name in _SAME_NAME.split()},
    **{f"a{name} arc{name}": f"dsl.a{name}(x)" for name in _INVERSES.split()},
    **{name: f"dsl.{name}(x, x.dtype)" for name in ("floor", "ceil", "trunc")},
    **{name: f"dsl.{name}(x, axis)" for name in ("argmax", "argmin", "cumsum", "cumprod")},
    **{name: f"dsl.reduce_{name}(x, axis)" for name in ("prod", "all", "any")},
    **{name: f"x.{name}(axis)" for name in ("sum", "mean")},
    **{name: f"dsl.{name}(x, axis)" for name in ("fft", "ifft", "rfft", "irfft")},
    "round rint around": "dsl.round(x, x.dtype)",
    "absolute fabs": "abs(x)",
    "max amax": "x.max(axis)",
    "min amin": "x.min(axis)",
    "maximum fmax clamp_min": "dsl.max(x, y)",
    "minimum fmin clamp_max": "dsl.min(x, y)",
    "clip clamp": "dsl.min(dsl.max(x, low), high)",
    "relu": "dsl.max(x, 0)",
    "arctan2 atan2": "dsl.atan2(y, x)",
    "pow square": "x ** y",
    "reciprocal": "1 / x",
    "neg negative": "-x",
    "add add_ sub sub_ mul mul_ div div_": "the operators + - * /",
    "eq ne lt le gt ge": "the operators == != < <= > >=",
    "logical_and logical_or logical_xor logical_not invert": "the operators & | ^ ~",
    "isnan": "x != x",
    "log2 log10": "dsl.log(x) / math.log(base)",
    "softmax": "e / e.sum(axis, keepdims=True), where e = dsl.exp(x - x.max(axis, keepdims=True))",
    "var std": "((x - x.mean(axis, keepdims=True)) ** 2).mean(axis) for the variance",
    "norm": "dsl.sqrt((x * x).sum(axis))",
    "dot matmul mm bmm mv": "x @ y",
    "outer": "x[:, None] * y",
    "einsum tensordot": "dsl.compute with dsl.sum, or x @ y",
    "where masked_fill masked_fill_": "dsl.where(condition, a, b)",
    "tril triu": "dsl.set_value(x, lambda i, j: j > i, 0), or with j < i",
    "sort argsort": "dsl.sort(x, axis)",
    "topk": "dsl.topk(x, k)",
    "take gather index_select take_along_axis": "dsl.gather(x, indices, axis)",
    "put scatter scatter_ scatter_add scatter_add_ index_add index_add_": "dsl.scatter(x, indices, update)",
    "concatenate hstack vstack append": "dsl.concat(tensors, axis)",
    "stack": "dsl.concat([x[None] for x in tensors], 0)",
    "split chunk array_split unbind": "dsl.split(x, axis, sizes), or slices",
    "pad": "dsl.pad(x, before, after)",
    "flip": "x[::-1]",
    "narrow": "x[begin:end]",
    "diff": "x[1:] - x[:-1]",
    "roll": "dsl.concat([x[-shift:], x[:-shift]], 0)",
    "view view_as reshape reshape_as unflatten": "x.reshape(shape)",
    "flatten ravel": "x.reshape(-1)",
    "unsqueeze expand_dims": "None in an index, as in x[:, None]",
    "squeeze": "0 in an index, as in x[:, 0]",
    "permute transpose swapaxes moveaxis movedim mT": "x.transpose(axes), with every axis",
    "t": "x.T",
    "expand expand_as broadcast_to": "dsl.broadcast(x, shape)",
    "repeat tile repeat_interleave": "dsl.broadcast along a new axis, and then reshape",
    "zeros ones full zeros_like ones_like full_like new_zeros new_ones new_full fill fill_ zero_": (
        "dsl.broadcast(value, shape, dtype)"
    ),
    "arange": "dsl.compute((n,), lambda i: i)",
    "to type type_as astype float double half bfloat16 int long bool": "x.astype(dtype)",
    "size numel": "x.shape[axis], or math.prod(x.shape)",
    "shape": "x.shape",
    "dim ndim": "x.ndim",
    "copy clone contiguous detach cpu cuda": "x itself, since a tensor never changes and has no memory",
    "item": "x[0, 0] with an index for each axis, or x[()] at rank 0, which is an element of a formula",
    "numpy tolist data": NO_DATA,
    "nonzero argwhere unique masked_select": "dsl.where(condition, a, b), since no shape can depend on data",
}
_INSTEAD = {name: answer for names, answer in _ANSWERS.items() for name in names.split()}


def refuse(message: str, kind: type[Error] = Error) -> NoReturn:
    """Raises an error that leads with the user's line."""
    raise error_at(*users_line(), message, kind)


def refuse_attribute(owner: object, name: str) -> NoReturn:
    if name not in _INSTEAD:
        raise AttributeError(f"'{type(owner).__name__}' object has no attribute '{name}'")
    refuse(f"got `.{name}` on {owner!r}, expected {_INSTEAD[name]}", MissingAttribute)


def refuse_function(name: str) -> NoReturn:
    if name not in _INSTEAD:
        raise AttributeError(f"module 'opsmith.dsl' has no attribute '{name}'")
    refuse(f"got `dsl.{name}`, expected {_INSTEAD[name]}", MissingAttribute)


def refuse_numpy_function(name: str, operand: object) -> NoReturn:
    answer = _INSTEAD.get(name, "a call of opsmith.dsl, or dsl.compute with a formula")
    refuse(f"got `np.{name}` on {operand!r}, expected {answer}")
