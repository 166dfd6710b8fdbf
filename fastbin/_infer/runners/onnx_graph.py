"""Changes to an ONNX graph in memory: more outputs, and fixed shapes. The model's file is never written."""

import difflib
from collections.abc import Sequence

import onnx

from fastbin._base.errors import RefusedError
from fastbin._infer.runners import InputShapes

_SHAPE_READERS = ("Shape", "Size")
_GRAPHS = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS)


def load_graph(path: str) -> onnx.ModelProto:
    """Weights that lie in other files stay there."""
    return onnx.load(path, "protobuf", load_external_data=False)


def expose(graph: onnx.GraphProto, wanted: Sequence[str], model: str) -> dict[str, str]:
    """Makes the wanted tensors outputs. Gives the graph's tensor for each name, in the graph's order."""
    chosen = _layers(graph)
    if tuple(wanted) != ("all",):
        made = [name for node in graph.node for name in node.output if name]
        if unknown := [name for name in wanted if name not in chosen and name not in made]:
            near = difflib.get_close_matches(unknown[0], chosen, 3, 0)
            raise RefusedError(
                f"{model} computes no tensor named {unknown[0]!r}",
                f"give --outputs all, or names such as {', '.join(near)}",
            )
        places = {name: place for place, name in enumerate(made)}
        tensors = {name: chosen.get(name, name) for name in wanted}
        chosen = dict(sorted(tensors.items(), key=lambda pair: places.get(pair[1], -1)))
    present = {output.name for output in graph.output}
    graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in dict.fromkeys(chosen.values()) if name not in present
    )
    return chosen


def _layers(graph: onnx.GraphProto) -> dict[str, str]:
    """The model's outputs, and the tensors that depend on the inputs' values.

    In a quantised (QDQ) graph, a tensor's name stands for its value after quantising and dequantising. That is what the
    next layer gets, and what matches the float model: a quantiser drops a ReLU, and leaves its work to the clipping.
    """
    outputs = [output.name for output in graph.output]
    live = {each.name for each in graph.input} - {each.name for each in graph.initializer}
    layers: dict[str, str] = {}
    quantised: dict[str, str] = {}  # The name of what each tensor of integers was made from.
    origins: dict[str, str] = {}  # The same for each dequantised tensor.
    for node in graph.node:
        reads_values = node.op_type not in _SHAPE_READERS and not live.isdisjoint(node.input)
        if not (reads_values or any(each.type in _GRAPHS for each in node.attribute)):
            continue
        live.update(filter(None, node.output))
        if node.op_type == "QuantizeLinear":
            quantised[node.output[0]] = origins.get(node.input[0], node.input[0])
        elif node.op_type == "DequantizeLinear" and (origin := quantised.get(node.input[0])):
            origins[node.output[0]] = origin
            if node.output[0] in outputs:
                layers.pop(origin, None)
                layers[node.output[0]] = node.output[0]
            elif layers.get(origin) == origin and origin not in outputs:
                layers[origin] = node.output[0]
        else:
            layers.update((name, name) for name in node.output if name)
    return layers | {name: name for name in outputs}


def fix_shapes(graph: onnx.GraphProto, shapes: InputShapes) -> None:
    """The outputs' shapes are left for onnxruntime to work out, as an exporter may have marked the wrong axis."""
    for value in graph.input:
        for axis, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name, ()), strict=False):
            if size is not None:
                axis.dim_value = size
    for value in graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def name_nodes(graph: onnx.GraphProto) -> None:
    """A node without a name gets that of its result, so that a message can point to it."""
    taken = {node.name for node in graph.node}
    for node in graph.node:
        if not node.name and node.output and node.output[0] not in taken:
            node.name = node.output[0]
