"""Build a small ONNX graph in the style of array code."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from helpers.io import Arrays

CONTRIB_OPERATORS = ("FastGelu", "MatMulIntegerToFloat")
MAX_INLINE_BYTES = 2**16
# Without VNNI, x86 sums pairs of byte products in 16 bits. Seven-bit weights cannot overflow that, so every
# processor gives the same sums.
MAX_WEIGHT_LEVEL = 63.9


class GraphBuilder:
    """Calling it adds an operator and returns its output's name. An argument is such a name, or a constant."""

    input_name = "input"

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: dict[str, np.ndarray] = {}

    def __call__(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        inputs = [argument if isinstance(argument, str) else self._add_constant(argument) for argument in arguments]
        output = f"node{len(self._nodes)}"
        domain = "com.microsoft" if operator in CONTRIB_OPERATORS else None
        self._nodes.append(helper.make_node(operator, inputs, [output], output, domain=domain, **attributes))
        return output

    def add_linear(self, x: str, weight: np.ndarray, bias: np.ndarray) -> str:
        """Add `x @ weight + bias` in float32."""
        return self("Add", self("MatMul", x, weight), bias)

    def add_quantized_linear(self, x: str, weight: np.ndarray, bias: np.ndarray, minimum: float | None = None) -> str:
        """Add `x @ weight + bias` in int8, with a scale for each token. A known `minimum` of `x` doubles the levels."""
        weight_ranges = np.maximum(weight.max(0), -weight.min(0))
        weight_scales = weight_ranges / np.float32(MAX_WEIGHT_LEVEL) + np.float32(1e-20)
        quantized_weight = np.rint(weight * (1 / weight_scales)).astype(np.int8)
        if minimum is None:
            token_scales = self("Mul", self("ReduceMax", self("Abs", x), [1]), 1 / 127)
            zero_point = np.uint8(128)
        else:
            x = self("Sub", x, minimum)
            bias = bias + minimum * quantized_weight.sum(0, np.int32) * weight_scales
            token_scales = self("Mul", self("ReduceMax", x, [1]), 1 / 255)
            zero_point = np.uint8(0)
        quantized_x = self("QuantizeLinear", self("Div", x, token_scales), 1.0, zero_point)
        product = self("MatMulIntegerToFloat", quantized_x, quantized_weight, 1.0, weight_scales, zero_point)
        return self("Add", self("Mul", product, token_scales), bias)

    def export_arrays(self, input_shape: Sequence[int], outputs: Sequence[str]) -> Arrays:
        """Return the large weights by name, and the rest of the model as the bytes of the array "model"."""
        external_values = {name: array for name, array in self._constants.items() if array.nbytes > MAX_INLINE_BYTES}
        initializers = [
            _declare_external_tensor(array, name) if name in external_values else numpy_helper.from_array(array, name)
            for name, array in self._constants.items()
        ]
        graph = helper.make_graph(
            self._nodes,
            "network",
            [helper.make_tensor_value_info(self.input_name, TensorProto.FLOAT, input_shape)],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            initializers,
        )
        opsets = [helper.make_opsetid("", 19), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
        return external_values | {"model": np.frombuffer(model.SerializeToString(), np.uint8)}

    def _add_constant(self, values: Any) -> str:
        name = f"constant{len(self._constants)}"
        array = np.asarray(values)
        self._constants[name] = np.asarray(array, np.float32 if array.dtype.kind == "f" else None, order="C")
        return name


def _declare_external_tensor(array: np.ndarray, name: str) -> TensorProto:
    """Declare a weight that goes to the runtime directly, which avoids copying it into the graph and out again."""
    data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, data_type=data_type, dims=array.shape, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=name)
    return tensor
