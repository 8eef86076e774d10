"""A program as an ONNX model."""

import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fuzz.operations import OPERATIONS
from fuzz.programs import numpy_dtype

OPSET = 21


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype))


def takes(op, dtype):
    schema = onnx.defs.get_schema(op, OPSET)
    formal = schema.inputs[-1 if op == "Where" else 0]
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}[
        formal.type_str
    ]
    return f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})" in allowed


class ModelWriter:
    def __init__(self, is_standard):
        self.is_standard = is_standard
        self.weights = []

    def constant(self, value, name=None):
        self.weights.append(numpy_helper.from_array(np.asarray(value), name or f"c{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, op, options, inputs, output, dtype):
        spell = OPERATIONS[op].onnx
        spelling = spell(**options) if spell and self.is_standard else None
        if spelling is None or not takes(spelling[0], dtype):
            return helper.make_node(
                "FuzzStep", inputs, [output], output, domain="fuzz", op=op, options=json.dumps(options)
            )
        kind, constants, attributes = spelling
        attributes = {key: element_type(value) if key == "to" else value for key, value in attributes.items()}
        return helper.make_node(
            kind, inputs + [self.constant(x) for x in constants], [output], output, **attributes
        )

    def rounded(self, op, options, inputs, output, dtype):
        """A program rounds after each step, but a model carries f32 between standard nodes until a cast."""
        if not self.is_standard or dtype not in ("float16", "bfloat16"):
            return [self.node(op, options, inputs, output, dtype)]
        wide = f"{output}_wide"
        return [
            self.node(op, options, inputs, wide, dtype),
            helper.make_node("CastLike", [wide, wide], [output], output),
        ]

    def nodes(self, step, output, dtype):
        inputs = [f"v{i}" for i in step.inputs]

        def body(lines, parameters=(), results=()):
            nodes = [
                node for op, reads in lines for node in self.rounded(op, {}, reads, f"{output}_{op}", dtype)
            ]
            result = helper.make_tensor_value_info(nodes[-1].output[0], element_type(dtype), None)
            return helper.make_graph(nodes, nodes[-1].name, parameters, [*results, result])

        if step.op == "branch":
            branches = {
                "then_branch": body([("add", inputs[:2])]),
                "else_branch": body([("mul", inputs[:2])]),
            }
            return [
                helper.make_node("FuzzAny", inputs[2:], [f"{output}_any"], domain="fuzz"),
                helper.make_node("If", [f"{output}_any"], [output], output, **branches),
            ]
        if step.op == "repeat":
            turn, going, now = (
                helper.make_tensor_value_info(
                    f"{output}_{name}", element_type(kind), None if name == "now" else []
                )
                for name, kind in [("turn", "int64"), ("going", "bool"), ("now", dtype)]
            )
            turns = body(
                [("add", [now.name] * 2), ("sub", [inputs[1], f"{output}_add"])], [turn, going, now], [going]
            )
            return [
                helper.make_node(
                    "Loop",
                    [self.constant(step.options["turns"]), "", inputs[0]],
                    [output],
                    output,
                    body=turns,
                )
            ]
        return self.rounded(step.op, step.options, inputs, output, dtype)


def model_for(program, answers, is_symbolic, is_standard):
    """A step is a node of the user's, unless `is_standard` and ONNX has an operator for it."""
    writer, inputs, nodes = ModelWriter(is_standard), [], []
    for i, step in enumerate(program.steps):
        if step.op == "input":
            inputs.append(
                helper.make_tensor_value_info(
                    f"v{i}", element_type(step.options["dtype"]), program.shape_of(step, is_symbolic)
                )
            )
        elif step.op == "weight":
            writer.constant(answers[i].array, f"v{i}")
        else:
            nodes += writer.nodes(
                step, f"v{i}", answers[step.inputs[-1 if step.op == "where" else 0]].array.dtype.name
            )
    outputs = [
        helper.make_tensor_value_info(f"v{i}", element_type(answers[i].array.dtype.name), None)
        for i in program.outputs
    ]
    graph = helper.make_graph(nodes, "fuzz", inputs, outputs, writer.weights)
    return helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid("fuzz", 1)]
    )
