"""Models as the serialised GraphDef that TensorBoard draws."""

from __future__ import annotations

import importlib
from typing import Any
from xml.etree import ElementTree

from tensorboard.compat.proto.graph_pb2 import GraphDef


def of_tensorflow(graph: Any) -> bytes:
    """A graph, a GraphDef or a session."""
    source = getattr(graph, "graph", graph)
    if hasattr(source, "as_graph_def"):
        source = source.as_graph_def()
    return bytes(source.SerializeToString())


def of_torch(module: Any, inputs: Any, verbose: bool, is_strict: bool) -> bytes:
    # Torch offers its tracer in public only through a writer with files of its own.
    from torch.utils.tensorboard._pytorch_graph import graph

    modes = {part: part.training for part in module.modules()}
    try:
        return bytes(graph(module, inputs, verbose, is_strict)[0].SerializeToString())
    finally:
        # Tracing switches dropout and batch norm off, and training must not go on that way.
        for part, mode in modes.items():
            part.training = mode


def of_onnx(file: Any) -> bytes:
    source, graph = importlib.import_module("onnx").load(file).graph, GraphDef()
    for name in dict.fromkeys(given.name for given in [*source.input, *source.initializer]):
        graph.node.add(name=name, op="Variable")
    for node in source.node:
        graph.node.add(name=node.output[0], op=node.op_type, input=node.input)
    return bytes(graph.SerializeToString())


def of_openvino(file: Any) -> bytes:
    source, graph = ElementTree.parse(file), GraphDef()
    nodes = {
        layer.get("id"): graph.node.add(name=layer.get("name"), op=layer.get("type"))
        for layer in source.iterfind("layers/layer")
    }
    for edge in source.iterfind("edges/edge"):
        nodes[edge.get("to-layer")].input.append(nodes[edge.get("from-layer")].name)
    return bytes(graph.SerializeToString())
