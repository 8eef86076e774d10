"""A formula as a function of PyTorch's tensors.

an eager call          goes straight to the kernel, through `_Eager` if it needs a gradient
a call that is traced  goes through the dispatcher, as `opsmith::NAME`. Its backward is `opsmith::gradient`,
                       whose argument `of` spells out what is differentiated, so it too has a backward
"""

from __future__ import annotations

import functools
import inspect
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef

from opsmith import dsl
from opsmith._errors import Error
from opsmith.dsl import Tensor
from opsmith.dsl._registry import Declared, declared
from opsmith.torch._exporting import exported_as, is_exporting
from opsmith.torch._formula import BoundFormula

SCHEMA_TYPES = {
    "tensor": "Tensor",
    "list of tensor": "Tensor[]",
    "bool": "bool",
    "int": "int",
    "float": "float",
    "number": "Scalar",
    "string": "str",
    "list of int": "int[]",
    "list of float": "float[]",
    "list of string": "str[]",
}
MOST_KNOWN_ATTRIBUTES = 256

OPERATORS: dict[str, Operator] = {}  # By the name that PyTorch knows. A graph that is compiled may need any.


def _schema_of(parameter: Declared) -> str:
    if parameter.kind not in SCHEMA_TYPES:
        raise Error(
            f"`{parameter.name}`: got {parameter.kind}, expected Tensor, bool, int, float, str or a list"
        )
    default = list(parameter.default) if isinstance(parameter.default, tuple) else parameter.default
    text = f"{SCHEMA_TYPES[parameter.kind]}{'?' * parameter.is_optional} {parameter.name}"
    if default is None:
        return text + "=None" * parameter.is_optional
    return f"{text}={json.dumps(default) if 'string' in parameter.kind else default}"


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _float_cotangents(outputs_are_floats: Sequence[bool], cotangents: Sequence[Any]) -> list[Any]:
    return list(itertools.compress(cotangents, outputs_are_floats))


def _spread(gradients: Any, is_wanted: Sequence[bool]) -> list[Any]:
    each = iter(_as_list(gradients))
    return [next(each) if wants else None for wants in is_wanted]


class _Eager(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, formula: BoundFormula, *tensors: Any) -> Any:
        results = formula.run(tensors)
        ctx.formula, ctx.are_floats = formula, [y.is_floating_point() for y in _as_list(results)]
        ctx.save_for_backward(*tensors)
        return results

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        is_wanted = ctx.needs_input_grad[1:]
        tensors = [*ctx.saved_tensors, *_float_cotangents(ctx.are_floats, cotangents)]
        return None, *_spread(_run_eagerly(ctx.formula.gradient(is_wanted), tensors), is_wanted)


def _run_eagerly(formula: BoundFormula, tensors: Sequence[Any]) -> Any:
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return _Eager.apply(formula, *tensors)
    return formula.run(tensors)


def _checked(name: str, tensors: Sequence[Any]) -> list[Any]:
    for x in tensors:
        if x.device != tensors[0].device:
            raise Error(
                f"{name}: got tensors on {tensors[0].device} and on {x.device}, expected all on one device"
            )
        if not (x.is_cpu or x.is_cuda) or x.layout is not torch.strided or x.is_nested:
            raise Error(
                f"{name}: got a tensor on {x.device} with the layout {x.layout}, "
                "expected a dense one on the CPU or on CUDA"
            )
    return [x.resolve_neg() for x in tensors]


def _promoted(arguments: list[Any]) -> list[Any]:
    """Under autocast, floats may meet that would otherwise have had one dtype."""
    is_float = [isinstance(x, torch.Tensor) and x.is_floating_point() for x in arguments]
    widest = None
    for x in itertools.compress(arguments, is_float):
        widest = x.dtype if widest is None else torch.promote_types(widest, x.dtype)
    return [x.to(widest) if converts else x for x, converts in zip(arguments, is_float, strict=True)]


class Operator(CustomOpDef):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._signature = function, inspect.signature(function, eval_str=True)
        self._declared = [declared(parameter) for parameter in self._signature.parameters.values()]
        kinds = [each.kind for each in self._signature.parameters.values()]
        if inspect.Parameter.VAR_POSITIONAL in kinds or not any(
            "tensor" in each.kind for each in self._declared
        ):
            raise Error(
                f"{function.__name__}: got no named tensor, expected one such as `x` or `xs: list[Tensor]`"
            )
        self.label = function.__name__ if function.__name__.isidentifier() else "formula"
        self._takes_only_tensors = all(each.kind == "tensor" for each in self._declared)
        self.bound = functools.lru_cache(MOST_KNOWN_ATTRIBUTES)(self._bound)
        # A notebook may define it again, while a compiled graph still has the earlier one.
        names = (self.label + f"_{i}" * (i > 0) for i in itertools.count())
        name = next(each for each in names if not hasattr(torch.ops.opsmith, each))
        super().__init__(
            "opsmith", name, f"({', '.join(map(_schema_of, self._declared))}) -> Tensor[]", self._run
        )
        self.register_kernel(None, self._run)
        self.register_fake(self._trace)
        self.register_autograd(self._backward, setup_context=self._keep)
        self._exported = exported_as(self.label)(
            functools.wraps(function)(lambda *given, **named: self._dispatched(*given, **named))
        )
        self.__doc__, self.__name__, self.__wrapped__ = function.__doc__, function.__name__, function
        OPERATORS[self._qualname] = self

    def __call__(self, *given: Any, **named: Any) -> Any:
        if torch.compiler.is_compiling():
            return (self._exported if is_exporting() else self._dispatched)(*given, **named)
        if (
            named
            or len(given) != len(self._declared)
            or not self._takes_only_tensors
            or any(x is None for x in given)
        ):
            tensors, spelling = self.taken_apart(self._in_order(given, named))
        else:
            tensors, spelling = given, (True,) * len(given)
        if not _is_plain_call(tensors):
            return self._dispatched(*given, **named)
        return _run_eagerly(self.bound(spelling), tensors)

    def __reduce__(self) -> str:
        return str(self.__name__)

    def _in_order(self, given: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        arguments = list(given)
        rest = dict(named)
        for parameter in self._declared[len(given) :]:
            if parameter.name not in rest and parameter.default is None and not parameter.is_optional:
                raise TypeError(f"{self.label}: the argument `{parameter.name}` is missing")
            arguments.append(rest.pop(parameter.name, parameter.default))
        if rest or len(arguments) > len(self._declared):
            raise TypeError(f"{self.label}: got other arguments than {self._signature}")
        return arguments

    def taken_apart(self, given: Sequence[Any]) -> tuple[Sequence[Any], tuple[Any, ...]]:
        """The tensors, and for each parameter: whether it has one, how many it has, or else its value."""
        tensors, spelling = [], list[Any]()
        for parameter, value in zip(self._declared, self._in_order(given, {}), strict=True):
            if parameter.kind == "tensor":
                tensors += [value] * (value is not None)
                spelling.append(value is not None)
            elif parameter.kind == "list of tensor":
                tensors += value
                spelling.append(len(value))
            else:
                spelling.append(tuple(value) if isinstance(value, list) else value)
        return tensors, tuple(spelling)

    def _put_together(
        self, tensors: Sequence[Any], spelling: Sequence[Any], attributes: Sequence[Any]
    ) -> list[Any]:
        each = iter(tensors)
        arguments = []
        for parameter, count, value in zip(self._declared, spelling, attributes, strict=True):
            own = list(itertools.islice(each, count)) if "tensor" in parameter.kind else [value]
            arguments.append(own if parameter.kind == "list of tensor" else next(iter(own), None))
        return arguments

    def _bound(self, spelling: tuple[Any, ...]) -> BoundFormula:
        def formula(*tensors: Tensor) -> list[Tensor]:
            arguments = self._put_together(tensors, spelling, spelling)
            results = _as_list(
                self._function(**dict(zip(self._signature.parameters, arguments, strict=True)))
            )
            if not results or not all(isinstance(y, Tensor) for y in results):
                raise Error(f"{self.label}: got {results} from its formula, expected a tensor or several")
            return results

        names = [
            each.name + str(i) * (each.kind != "tensor")
            for each, count in zip(self._declared, spelling, strict=True)
            if "tensor" in each.kind
            for i in range(count)
        ]
        return BoundFormula(self.label, names, formula)

    def _dispatched(self, *given: Any, **named: Any) -> Any:
        arguments = self._in_order(given, named)
        results = self._opoverload(
            *(_promoted(arguments) if torch._C._is_any_autocast_enabled() else arguments)
        )
        return results[0] if len(results) == 1 else tuple(results)

    def _run(self, *given: Any) -> list[Any]:
        tensors, spelling = self.taken_apart(given)
        return _as_list(self.bound(spelling).run(_checked(self.label, tensors)))

    def _trace(self, *given: Any) -> list[Any]:
        tensors, spelling = self.taken_apart(given)
        # A size that is passed as an attribute is part of the formula.
        return self.bound(tuple(int(x) if isinstance(x, torch.SymInt) else x for x in spelling)).traced(
            tensors
        )

    def _keep(self, ctx: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
        tensors, ctx.spelling = self.taken_apart(inputs)
        _keep_for_backward(ctx, tensors, output, [self._qualname, ctx.spelling])

    def _backward(self, ctx: Any, cotangents: Sequence[Any]) -> Any:
        gradients = self._put_together(
            _traced_backward(ctx, cotangents), ctx.spelling, [None] * len(ctx.spelling)
        )
        return tuple(gradients[: len(ctx.needs_input_grad)])


_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def _is_plain_call(tensors: Sequence[Any]) -> bool:
    """Whether nothing that the dispatcher would do applies."""
    for x in tensors:
        if type(x) not in _PLAIN_TYPES or not x.is_cpu or x.layout is not torch.strided or x.is_neg():
            return False
    state = torch._C
    return not (
        state._len_torch_dispatch_stack()
        or state._is_any_autocast_enabled()
        or state._are_functorch_transforms_active()
        or state._is_tracing()
    )


def formula_spelled(of: str) -> BoundFormula:
    name, spelling, *orders = json.loads(of)
    formula = OPERATORS[name].bound(tuple(tuple(x) if isinstance(x, list) else x for x in spelling))
    for is_wanted in orders:
        formula = formula.gradient(tuple(is_wanted))
    return formula


def _keep_for_backward(ctx: Any, tensors: Sequence[Any], outputs: Sequence[Any], of: list[Any]) -> None:
    ctx.save_for_backward(*tensors)
    ctx.is_wanted = [x.requires_grad for x in tensors]
    ctx.of = json.dumps([*of, ctx.is_wanted])
    ctx.are_floats = [y.is_floating_point() for y in outputs]


def _traced_backward(ctx: Any, cotangents: Sequence[Any]) -> list[Any]:
    return _spread(
        gradient([*ctx.saved_tensors, *_float_cotangents(ctx.are_floats, cotangents)], ctx.of), ctx.is_wanted
    )


gradient = torch.library.custom_op(
    "opsmith::gradient",
    lambda tensors, of: _as_list(formula_spelled(of).run(_checked("gradient", tensors))),
    mutates_args=(),
    schema="(Tensor[] tensors, str of) -> Tensor[]",
)
gradient.register_fake(lambda tensors, of: formula_spelled(of).traced(tensors))
gradient.register_autograd(
    lambda ctx, cotangents: (_traced_backward(ctx, cotangents), None),
    setup_context=lambda ctx, inputs, output: _keep_for_backward(
        ctx, inputs[0], output, json.loads(inputs[1])
    ),
)


def operator(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a formula a function of PyTorch's tensors, of any rank, size and dtype that the formula takes.

    Its parameters are read as `register_op_compute` reads them. It has a derived backward, traces under
    `torch.compile`, and exports to ONNX as one node of its name, which sessions in this process then run.
    """
    if not inspect.isfunction(formula):
        raise Error(f"got {formula!r}, expected a function of the DSL's tensors")
    made = Operator(formula)
    dsl.register_op_compute(made.label, replace=True)(formula)
    return made
