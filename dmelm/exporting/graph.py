"""An ONNX graph that is built by NumPy-like arithmetic on its tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmelm.errors import optional_library
from dmelm.kernels.arrays import Array
from dmelm.version import __version__

# The standard's versions of 2024, which any current runtime reads.
IR_VERSION = 10
OPSETS = {"": 21, "ai.onnx.ml": 4, "com.microsoft": 1}
ROWS = "rows"

Shape = Sequence[int | str]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. A plain number that meets it in arithmetic is taken as float64."""

    graph: "Graph"
    name: str

    # NumPy would otherwise apply an operator to each entry of its own array.
    __array_ufunc__ = None

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        """Return the result of an ONNX operator, whose first input is this tensor."""
        return self.graph.node(operator, self, *others, **attributes)

    def __add__(self, other: Any) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.apply("Sub", other)

    def __rsub__(self, other: Any) -> "Tensor":
        return self.graph.node("Sub", other, self)

    def __mul__(self, other: Any) -> "Tensor":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.apply("Div", other)

    def __rtruediv__(self, other: Any) -> "Tensor":
        return self.graph.node("Div", other, self)

    def __matmul__(self, other: Any) -> "Tensor":
        return self.apply("MatMul", other)

    def __neg__(self) -> "Tensor":
        return self.apply("Neg")

    def __lt__(self, other: Any) -> "Tensor":
        return self.apply("Less", other)

    def __gt__(self, other: Any) -> "Tensor":
        return self.apply("Greater", other)

    def __ge__(self, other: Any) -> "Tensor":
        return self.apply("GreaterOrEqual", other)

    def __or__(self, other: "Tensor") -> "Tensor":
        return self.apply("Or", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def equals(self, other: Any) -> "Tensor":
        return self.apply("Equal", other)

    def astype(self, dtype: Any) -> "Tensor":
        return self.apply("Cast", to=self.graph.element_type(dtype))

    def take(self, places: Any, axis: int = 1) -> "Tensor":
        """Return these columns, or these entries along another axis. One place drops the axis."""
        return self.apply("Gather", integers(places), axis=axis)

    def with_axis(self, axis: int = 1) -> "Tensor":
        """Return the tensor with a new axis of length 1, which makes a column of a vector."""
        return self.apply("Unsqueeze", integers([axis]))

    def reshaped_rows(self, *sizes: int) -> "Tensor":
        """Return the tensor with each row in this shape."""
        return self.apply("Reshape", integers([0, *sizes]))

    def sum(self, axis: int = 1, keepdims: bool = True) -> "Tensor":
        return self.apply("ReduceSum", integers([axis]), keepdims=int(keepdims))


def integers(values: Any) -> Array:
    return np.asarray(values, np.int64)


def signature(model: Any) -> dict[str, dict[str, str]]:
    """Return the type and shape of each input and output of a `ModelProto`, as float64[rows, 2]."""
    helper = optional_library("onnx.helper", "onnx", "exporting a model")

    def described(value: Any) -> str:
        tensor = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        sizes = ", ".join(axis.dim_param or str(axis.dim_value) for axis in tensor.shape.dim)
        return f"{'string' if dtype.kind == 'O' else dtype.name}[{sizes}]"

    sides = {"inputs": model.graph.input, "outputs": model.graph.output}
    return {side: {value.name: described(value) for value in sides[side]} for side in sides}


class Graph:
    """The inputs, constants, nodes and outputs of a model, in the order they were added."""

    def __init__(self) -> None:
        self._onnx = optional_library("onnx", "onnx", "exporting a model")
        self._inputs, self._outputs = list[Any](), list[Any]()
        self._constants, self._nodes = list[Any](), list[Any]()
        self._names = set[str]()

    def input(self, name: str, dtype: Any, row_shape: Shape = (), about: str = "") -> Tensor:
        """Add an input. A name that is empty or taken gets underscores at its end."""
        name = self._claim(name)
        self._inputs.append(self._declared(name, dtype, row_shape, about))
        return Tensor(self, name)

    def output(self, name: str, value: Tensor, dtype: Any, row_shape: Shape, about: str) -> None:
        """Add an output, which is named as an input is."""
        name = self._claim(name)
        self._nodes.append(self._onnx.helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(self._declared(name, dtype, row_shape, about))

    def constant(self, values: Any) -> Tensor:
        """Add an array. Plain numbers and all floats become float64."""
        if isinstance(values, Tensor):
            return values
        array = np.asarray(values)
        if isinstance(values, int | float) or array.dtype.kind == "f":
            array = array.astype(np.float64)
        name = self._claim(f"dmelm:constant_{len(self._constants)}")
        self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return Tensor(self, name)

    def node(self, operator: str, *inputs: Any, n_results: int = 1, **attributes: Any) -> Tensor:
        """Add an operator, and return its first result. `domain` names any but the main set."""
        names = [self.constant(value).name for value in inputs]
        results = [self._claim(f"dmelm:{operator}_{len(self._nodes)}") for _ in range(n_results)]
        self._nodes.append(self._onnx.helper.make_node(operator, names, results, **attributes))
        return Tensor(self, results[0])

    def element_type(self, dtype: Any) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def model(self, name: str, metadata: Mapping[str, str]) -> Any:
        """Return the whole as a `ModelProto`."""
        helper = self._onnx.helper
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        domains = sorted({"", *(node.domain for node in self._nodes)})
        model = helper.make_model(
            graph,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in domains],
            producer_name="dmelm",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        return model

    def _claim(self, name: str) -> str:
        while not name or name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def _declared(self, name: str, dtype: Any, row_shape: Shape, about: str) -> Any:
        kind, shape = self.element_type(dtype), [ROWS, *row_shape]
        return self._onnx.helper.make_tensor_value_info(name, kind, shape, about)
