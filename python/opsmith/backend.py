"""The interface that ONNX's test runner drives. It needs the `onnx` package."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from opsmith import InferenceSession, SessionOptions
from opsmith._core import has_device


def _own_name(device: str) -> str:
    return device.split(":")[0].lower()


class PreparedModel(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name, in order, or a single one."""
        if not isinstance(inputs, Mapping):
            arguments = self.session.get_inputs() + self.session.get_overridable_initializers()
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip([argument.name for argument in arguments[: len(values)]], values, strict=True))
        names = [output.name for output in self.session.get_outputs()]
        return namedtupledict("Outputs", names)(*self.session.run(None, inputs))


class OpsmithBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU" or (
            device in ("CUDA", "CUDA:0", "OPENCL") and has_device(_own_name(device))
        )

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto | bytes | str, device: str = "CPU", **kwargs: Any
    ) -> PreparedModel:
        """Keywords that are fields of `SessionOptions` set those."""
        if not cls.supports_device(device):
            raise ValueError(f"got the device {device}, expected CPU, or CUDA or OPENCL where there is one")
        options = SessionOptions(
            **{key: value for key, value in kwargs.items() if key in SessionOptions.__slots__},
            device=_own_name(device),
        )
        return PreparedModel(
            InferenceSession(
                model.SerializeToString() if isinstance(model, onnx.ModelProto) else model, options
            )
        )

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        feeds = dict(zip([name for name in node.input if name], inputs, strict=True))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [
                onnx.helper.make_tensor_value_info(
                    name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
                )
                for name, x in feeds.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        opset = onnx.helper.make_opsetid(
            node.domain, kwargs.get("opset_version", min(onnx.defs.onnx_opset_version(), 29))
        )
        return cls.prepare(onnx.helper.make_model(graph, opset_imports=[opset]), device, **kwargs).run(feeds)


is_compatible = OpsmithBackend.is_compatible
prepare = OpsmithBackend.prepare
run_model = run = OpsmithBackend.run_model
run_node = OpsmithBackend.run_node
supports_device = OpsmithBackend.supports_device
