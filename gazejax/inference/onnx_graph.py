"""Translates a JAX function to ONNX, one primitive at a time, so no model is written twice.

It covers what an encoder's inference needs. jax2onnx covers more, but excludes our Orbax.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from onnx import helper, numpy_helper

from gazejax.errors import GazeError

OPSET, IR_VERSION = 18, 8
# A tensor's name in the graph, or an array that is known now.
Value = str | np.ndarray
_ELEMENTWISE = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "max": "Max",
    "neg": "Neg",
    "exp": "Exp",
    "erf": "Erf",
    "sqrt": "Sqrt",
    "stop_gradient": "Identity",
    "copy": "Identity",
}
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_CHANNELS_FIRST, _CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class _Graph:
    def __init__(self, batch_of: str, symbol: Any):
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names = (f"t{number}" for number in itertools.count())
        self._batch = self.add("Shape", batch_of, end=1)
        self._symbol = symbol

    def add(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        output = next(self._names)
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
        return self.constants[-1].name

    def shape(self, lengths: Sequence[Any]) -> Value:
        """The only length that is not known now is a multiple of the batch's."""
        if all(isinstance(n, int) for n in lengths):
            return _ints(lengths)
        parts = (
            _ints([n])
            if isinstance(n, int)
            else self.add("Mul", self._batch, _ints([n // self._symbol]))
            for n in lengths
        )
        return self.add("Concat", *parts, axis=0)

    def run(self, closed: Any, arguments: list[Value]) -> list[Value]:
        jaxpr = closed.jaxpr
        known: dict[Any, Value] = dict(zip(jaxpr.invars, arguments, strict=True))
        known |= zip(jaxpr.constvars, map(np.asarray, closed.consts), strict=True)

        def read(atom: Any) -> Value:
            if isinstance(atom, core.Literal):
                return np.asarray(atom.val, atom.aval.dtype)  # type: ignore[attr-defined]
            return known[atom]

        for step in jaxpr.eqns:
            name, inputs = step.primitive.name, list(map(read, step.invars))
            fixed = all(isinstance(n, int) for n in step.outvars[0].aval.shape)
            if name in _CALLS:
                outputs = self.run(step.params[_CALLS[name]], inputs)
            elif name == "split":
                outputs = self._split(inputs[0], **step.params)
            elif fixed and not any(isinstance(value, str) for value in inputs):
                # Folded here, the runtime can merge each BatchNorm into its convolution.
                outputs = [np.asarray(step.primitive.bind(*inputs, **step.params))]
            else:
                outputs = [self._translate(step, *inputs)]
            known |= zip(step.outvars, outputs, strict=True)
        return list(map(read, jaxpr.outvars))

    def _translate(self, step: Any, x: Value, *others: Value) -> str:
        add, p, result = self.add, step.params, step.outvars[0].aval
        match name := step.primitive.name:
            case "max" if isinstance(others[0], np.ndarray) and not others[0].any():
                return add("Relu", x)
            case _ if name in _ELEMENTWISE:
                return add(_ELEMENTWISE[name], x, *others)
            case "erfc":
                return add("Sub", np.ones((), np.float32), add("Erf", x))
            case "square":
                return add("Mul", x, x)
            case "rsqrt":
                return add("Reciprocal", add("Sqrt", x))
            case "atan2":
                return self._atan2(x, *others)
            case "convert_element_type":
                return add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(result.dtype)))
            case "reshape" | "squeeze":
                return add("Reshape", x, self.shape(result.shape))
            case "transpose":
                return add("Transpose", x, perm=p["permutation"])
            case "broadcast_in_dim":
                kept = dict(zip(p["broadcast_dimensions"], step.invars[0].aval.shape, strict=True))
                ones = [kept.get(axis, 1) for axis in range(result.ndim)]
                return add("Expand", add("Reshape", x, self.shape(ones)), self.shape(result.shape))
            case "concatenate":
                return add("Concat", x, *others, axis=p["dimension"])
            case "stack":
                parts = (add("Unsqueeze", part, _ints([p["axis"]])) for part in (x, *others))
                return add("Concat", *parts, axis=p["axis"])
            case "slice" if p["strides"] is None or set(p["strides"]) == {1}:
                return add("Slice", x, _ints(p["start_indices"]), self.shape(p["limit_indices"]))
            case "rev":
                axes = _ints(p["dimensions"])
                last, before_first = np.full_like(axes, -1), np.full_like(axes, -(2**31))
                return add("Slice", x, last, before_first, axes, last)
            case "gather" if isinstance(others[0], np.ndarray) and others[0].ndim == 1:
                # With a symbolic batch, JAX writes a plain slice as a gather of one block.
                start = np.zeros(len(p["slice_sizes"]), np.int64)
                start[list(p["dimension_numbers"].start_index_map)] = others[0]
                block = add("Slice", x, start, add("Add", start, self.shape(p["slice_sizes"])))
                return add("Reshape", block, self.shape(result.shape))
            case "pad" if not any(inner for *_, inner in p["padding_config"]):
                return add("Pad", x, _ints(np.transpose(p["padding_config"])[:2].ravel()), *others)
            case "reduce_sum" | "reduce_max":
                operator = "ReduceSum" if name == "reduce_sum" else "ReduceMax"
                return add(operator, x, _ints(p["axes"]), keepdims=0)
            case "dot_general":
                return self._product(step, x, *others)
            case "conv_general_dilated":
                kernel = np.transpose(others[0], (3, 2, 0, 1))
                return self._window(
                    "Conv", x, kernel, strides=p["window_strides"], pads=p["padding"]
                )
            case "reduce_window_max":
                keys = {
                    "kernel_shape": "window_dimensions",
                    "strides": "window_strides",
                    "pads": "padding",
                }
                return self._window("MaxPool", x, **{k: p[key][1:3] for k, key in keys.items()})
        raise GazeError(f"This model uses JAX's {name}, which the ONNX export does not know.")

    def _split(self, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
        edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [self.add("Slice", x, _ints([a]), _ints([b]), _ints([axis])) for a, b in edges]

    def _product(self, step: Any, a: Value, b: Value) -> str:
        """Any contraction, as (batch..., rows, inner) by (batch..., inner, columns)."""
        (inner_a, inner_b), (batch_a, batch_b) = step.params["dimension_numbers"]
        shape_a, shape_b = (atom.aval.shape for atom in step.invars)
        if len(shape_b) == 2 and (inner_a, inner_b, batch_a) == ((len(shape_a) - 1,), (0,), ()):
            return self.add("MatMul", a, b)
        rows = [axis for axis in range(len(shape_a)) if axis not in (*inner_a, *batch_a)]
        columns = [axis for axis in range(len(shape_b)) if axis not in (*inner_b, *batch_b)]

        def as_matrices(x: Value, shape: Any, batch: Any, *groups: Any) -> str:
            x = self.add("Transpose", x, perm=[*batch, *itertools.chain(*groups)])
            merged = [math.prod(shape[axis] for axis in group) for group in groups]
            return self.add("Reshape", x, self.shape([*(shape[axis] for axis in batch), *merged]))

        a = as_matrices(a, shape_a, batch_a, rows, inner_a)
        b = as_matrices(b, shape_b, batch_b, inner_b, columns)
        return self.add("Reshape", self.add("MatMul", a, b), self.shape(step.outvars[0].aval.shape))

    def _window(self, operator: str, x: Value, *kernel: Value, pads: Any, **options: Any) -> str:
        pads = np.transpose(pads).ravel().tolist()
        x = self.add("Transpose", x, perm=_CHANNELS_FIRST)
        y = self.add(operator, x, *kernel, pads=pads, **options)
        return self.add("Transpose", y, perm=_CHANNELS_LAST)

    def _atan2(self, y: Value, x: Value) -> str:
        add, zero, pi = self.add, np.zeros((), np.float32), np.array(np.pi, np.float32)
        half_turn = add("Where", add("Less", y, zero), np.asarray(-pi), pi)
        behind = add("Where", add("Less", x, zero), half_turn, zero)
        return add("Add", add("Atan", add("Div", y, x)), behind)


def _ints(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def convert(
    function: Callable[[jax.Array], jax.Array], faces: jax.ShapeDtypeStruct
) -> onnx.ModelProto:
    """A model from `faces`, whose first axis is symbolic, to `gaze`."""
    graph = _Graph(batch_of="faces", symbol=faces.shape[0])
    (output,) = graph.run(jax.make_jaxpr(function)(faces), ["faces"])
    assert isinstance(output, str)
    graph.nodes.append(helper.make_node("Identity", [output], ["gaze"]))
    given = helper.make_tensor_value_info("faces", onnx.TensorProto.UINT8, ["N", *faces.shape[1:]])
    returned = helper.make_tensor_value_info("gaze", onnx.TensorProto.FLOAT, ["N", 2])
    return helper.make_model(
        helper.make_graph(graph.nodes, "gazejax", [given], [returned], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="gazejax",
    )
