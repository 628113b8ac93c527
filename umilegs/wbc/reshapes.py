"""Take needless reshapes out of an ONNX graph. A step's time goes on its count of nodes, and a fifth of them only reshape."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

RESHAPES = {"Reshape", "Squeeze", "Unsqueeze", "Flatten"}
ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Pow", "Sqrt", "Reciprocal", "Sin", "Cos", "Tanh", "Atan", "Floor", "Sigmoid"),
    *("Min", "Max", "Clip", "Where", "Less", "Greater", "GreaterOrEqual", "IsNaN", "And", "Or", "Not", "Cast"),
}
Shape = tuple[int, ...]


def without_leading_ones(shape: Shape) -> Shape:
    return without_leading_ones(shape[1:]) if shape[:1] == (1,) else shape


def drop_reshapes(model: onnx.ModelProto) -> None:
    """A value is reshaped only once something needs that very shape. Broadcasting does not mind leading ones."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    described = (*graph.input, *graph.value_info, *graph.output)
    shapes = {value.name: tuple(size.dim_value for size in value.type.tensor_type.shape.dim) for value in described}
    shapes |= {constant.name: tuple(constant.dims) for constant in graph.initializer}
    # For each value, the tensors that already hold its numbers, by their shapes.
    holders = {value.name: {shapes[value.name]: value.name} for value in (*graph.input, *graph.initializer)}
    nodes: list[onnx.NodeProto] = []

    def reshape(held: dict[Shape, str], shape: Shape, name: str) -> None:
        model.graph.initializer.append(numpy_helper.from_array(np.array(shape, np.int64), f"{name}.shape"))
        nodes.append(helper.make_node("Reshape", [next(iter(held.values())), f"{name}.shape"], [name]))
        held[shape] = name

    def held_as(name: str, may_broadcast: bool) -> tuple[Shape, str]:
        held, shape = holders[name], shapes[name]
        alike = [other for other in held if may_broadcast and without_leading_ones(other) == without_leading_ones(shape)]
        if not alike and shape not in held:
            reshape(held, shape, f"{name}.reshaped")
        return (found := alike[0] if alike else shape), held[found]

    for node in graph.node:
        if node.op_type in RESHAPES:
            holders[node.output[0]] = holders[node.input[0]]
            continue
        broadcasting = {"Clip": 1}.get(node.op_type, len(node.input) * (node.op_type in ELEMENTWISE))
        inputs = [held_as(name, number < broadcasting) if name else ((), "") for number, name in enumerate(node.input)]
        node.input[:] = [name for _, name in inputs]
        for number, name in enumerate(node.output):
            shape = np.broadcast_shapes(*(shape for shape, _ in inputs)) if broadcasting else shapes[name]
            node.output[number] = f"{name}.held"
            holders[name] = {shape: node.output[number]}
        nodes.append(node)
    for output in graph.output:
        reshape(holders[output.name], shapes[output.name], output.name)
    del model.graph.node[:], model.graph.value_info[:]
    model.graph.node.extend(nodes)
