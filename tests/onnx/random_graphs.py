"""Seeded graphs of ONNX operators, with odd attributes and their axes in any order.

They reach layouts that no exporter writes on purpose. Each must be refused or match ONNX Runtime.
"""

import random
from math import prod
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

FUNCTIONS = ["Tanh", "Sigmoid", "LeakyRelu", "HardSwish", "Softplus", "Elu", "Neg", "Selu"]
RULES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


class Graph:
    """Each step adds a node or two that read `last`, unless ONNX Runtime rejects them."""

    def __init__(self, seed: int) -> None:
        self.draw = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.batch = self.draw.choice([1, 2, "batch"])
        sides = [self.draw.choice([2, 3, 4]), *self.draw.choices([4, 6, 7, 8], k=2)]
        self.images = self.numbers.standard_normal([1 if self.batch == 1 else 2, *sides], "float32")
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.last, self.shape = "x", list(self.images.shape)
        self.earlier: list[tuple[str, list[int]]] = []
        steps = [self.function, self.transpose, self.transpose, self.reshape, self.cut, self.reduce, self.softmax,
                 self.with_constant, self.with_earlier, self.gate, self.product, self.norm, self.convolve,
                 self.pool, self.resize, self.pad, self.blocks]  # fmt: skip
        for _ in range(self.draw.randint(2, 9)):
            self.attempt(self.draw.choice(steps))

    def attempt(self, step: Any) -> None:
        before = len(self.nodes), len(self.weights), self.last
        self.earlier.append((self.last, self.shape))
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        try:
            step()
            session = onnxruntime.InferenceSession(self.model().SerializeToString(), options)
            output = session.run(None, {"x": self.images})[0]
            if (
                1 < output.ndim < 7
                and 0 < output.size < 20000
                and np.abs(output).max() < 1e4
                and output.std() > 1e-2
            ):
                self.shape = list(output.shape)
                return
        except Exception:  # noqa: BLE001, S110 (ONNX Runtime's errors share no other base)
            pass
        del self.nodes[before[0] :], self.weights[before[1] :]
        self.last = before[2]

    def model(self) -> onnx.ModelProto:
        nodes = [*self.nodes, helper.make_node("Identity", [self.last], ["y"])]
        source = helper.make_tensor_value_info(
            "x", TensorProto.FLOAT, [self.batch, *self.images.shape[1:]]
        )
        target = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
        graph = helper.make_graph(nodes, "random", [source], [target], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)

    def constant(self, values: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(values, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def floats(self, *shape: int) -> str:
        return self.constant(self.numbers.uniform(0.2, 1, shape).astype("float32"))

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, "int64"))

    def add(self, kind: str, *inputs: str, **keys: Any) -> str:
        self.last = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [self.last], **keys))
        return self.last

    def axes(self, count: int = 0) -> list[int]:
        rank = len(self.shape)
        return self.draw.sample(range(1, rank), count or self.draw.randint(1, rank - 1))

    def broadcasting(self) -> list[int]:
        kept = self.axes()[: self.draw.randint(0, 3)]
        return [side if axis in kept else 1 for axis, side in enumerate(self.shape)][
            self.draw.randint(0, 1) :
        ]

    def window(self) -> dict[str, Any]:
        count = len(self.shape) - 2
        keys: dict[str, Any] = {
            key: self.draw.choices([1, 2, 3], k=count) for key in ("kernel_shape", "strides")
        }
        if self.draw.random() < 0.7:
            return keys | {"pads": [self.draw.randrange(size) for size in keys["kernel_shape"] * 2]}
        keys["strides"] = list(map(min, keys["kernel_shape"], keys["strides"]))
        return keys | {"auto_pad": self.draw.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])}

    def function(self) -> None:
        self.add(self.draw.choice(FUNCTIONS), self.last)

    def transpose(self) -> None:
        self.add("Transpose", self.last, perm=[0, *self.axes(len(self.shape) - 1)])

    def reshape(self) -> None:
        sides, rest = [], prod(self.shape[1:])
        for _ in range(self.draw.choice([0, 1, 2, 2, 2, 3])):
            sides.append(self.draw.choice([side for side in range(1, 13) if rest % side == 0]))
            rest //= sides[-1]
        self.add("Reshape", self.last, self.integers(self.draw.choice([0, -1]), *sides, rest))

    def cut(self) -> None:
        axis, step = self.axes(1)[0], self.draw.choice([1, 1, 2, 3, -1, -2])
        first, end = self.draw.choice([0, 1, -3]), self.draw.choice([-1, 3, 99])
        ends = (first, end) if step > 0 else (end, self.draw.choice([first, -99]))
        if self.draw.random() < 0.2:
            self.add("Gather", self.last, self.constant(np.array(first)), axis=axis)
        else:
            self.add("Slice", self.last, *map(self.integers, (*ends, axis, step)))

    def reduce(self) -> None:
        kind = self.draw.choice(["Mean", "Mean", "Max", "Sum", "Min", "L2"])
        self.add(
            f"Reduce{kind}",
            self.last,
            self.integers(*self.axes()),
            keepdims=self.draw.randint(0, 1),
        )

    def softmax(self) -> None:
        self.add(self.draw.choice(["Softmax", "LogSoftmax"]), self.last, axis=self.axes(1)[0])

    def with_constant(self) -> None:
        kind = self.draw.choice(["Add", "Sub", "Mul", "Div", "PRelu"])
        inputs = [self.last, self.floats(*self.broadcasting())]
        self.add(kind, *inputs[:: 1 if kind in ("Div", "PRelu") else self.draw.choice([1, -1])])

    def with_earlier(self) -> None:
        other = self.draw.choice(
            [name for name, shape in self.earlier if len(shape) == len(self.shape)]
        )
        kind = self.draw.choice(["Add", "Sub", "Mul", "Concat"])
        self.add(kind, other, self.last, **({"axis": self.axes(1)[0]} if kind == "Concat" else {}))

    def gate(self) -> None:
        whole = self.last
        self.add("Sigmoid", self.add("ReduceMean", whole, self.integers(*self.axes())))
        self.add(self.draw.choice(["Add", "Sub", "Mul", "Div"]), whole, self.last)

    def product(self) -> None:
        self.add("MatMul", self.last, self.floats(self.shape[-1], self.draw.choice([1, 3, 4])))

    def norm(self) -> None:
        kind, axis = self.draw.choice(["Batch", "Instance", "Layer"]), self.axes(1)[0]
        shape = self.shape[axis:] if kind == "Layer" else self.shape[1:2]
        weights = [self.floats(*shape) for _ in range(4 if kind == "Batch" else 2)]
        keys = {"axis": axis} if kind == "Layer" else {}
        self.add(f"{kind}Normalization", self.last, *weights, epsilon=0.1, **keys)

    def convolve(self) -> None:
        keys, channels = self.window(), self.shape[1]
        group, size = self.draw.choice([1, channels]), keys["kernel_shape"]
        if "pads" in keys:
            keys["dilations"] = self.draw.choices([1, 1, 2], k=len(size))
        if self.draw.random() < 0.6:
            kind, weights = "Conv", self.floats(2 * group, channels // group, *size)
        else:
            kind, weights = "ConvTranspose", self.floats(channels, 2, *size)
            if "pads" in keys:
                keys["output_padding"] = [self.draw.randrange(step) for step in keys["strides"]]
        self.add(kind, self.last, weights, self.floats(2 * group), group=group, **keys)

    def pool(self) -> None:
        keys = self.window()
        keys["ceil_mode"] = self.draw.randint(0, "pads" in keys)
        if self.draw.random() < 0.5:
            self.add("MaxPool", self.last, **keys)
        else:
            # With both, ONNX Runtime counts what hangs over the padding too, unlike PyTorch.
            counts = self.draw.randint(0, 1 - keys["ceil_mode"])
            self.add("AveragePool", self.last, count_include_pad=counts, **keys)

    def resize(self) -> None:
        scales = self.draw.choices([1.0, 2.0, 4.0], k=2)
        scales = self.draw.choice([[1, 1, *scales], [1, *scales, 1], [1, 1, 0.5, 1.5]])
        keys = {
            "coordinate_transformation_mode": self.draw.choice(RULES),
            "nearest_mode": self.draw.choice(ROUNDINGS),
        }
        self.add(
            "Resize",
            self.last,
            "",
            self.constant(np.array(scales, "float32")),
            mode=self.draw.choice(["nearest", "linear"]),
            **keys,
        )

    def pad(self) -> None:
        mode, axes = self.draw.choice(["constant", "reflect", "edge"]), self.axes()[:2]
        pads = self.draw.choices([0, 1, 2, -1] if mode == "constant" else [0, 1], k=2 * len(axes))
        value = self.constant(np.array(self.draw.choice([0, 0.5]), "float32"))
        self.add("Pad", self.last, self.integers(*pads), value, self.integers(*axes), mode=mode)

    def blocks(self) -> None:
        if self.draw.random() < 0.5:
            self.add("SpaceToDepth", self.last, blocksize=2)
        else:
            self.add("DepthToSpace", self.last, blocksize=2, mode=self.draw.choice(["DCR", "CRD"]))
