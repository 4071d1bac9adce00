"""ONNX export and weight import. Weights are stored as float16 or as 4-bit codes, and the graph decodes them."""

import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from tidygym.io.files import replacing
from tidygym.training.quantization import LEVELS, QuantizedWeight

_FLOAT16_SUFFIX = ".half"


def export_network(
    network: nn.Module,
    example_inputs: tuple[Tensor, ...],
    path: Path,
    metadata: dict[str, str],
    dynamic_shapes: Any = None,
    quantized_weights: Mapping[str, QuantizedWeight] | None = None,
) -> None:
    """Write `network` to `path`. `example_inputs` and `dynamic_shapes` are passed to `torch.onnx.export`."""
    network = network.cpu().eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        # optimize=False preserves the parameter names for `read_state_dict`. ONNX Runtime optimises on load.
        program = torch.onnx.export(
            network,
            example_inputs,
            dynamic_shapes=dynamic_shapes,
            opset_version=18,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model, state_keys = program.model_proto, set(network.state_dict())
    for tensor in list(model.graph.initializer):
        if quantized_weights and tensor.name in quantized_weights:
            _store_codes(model.graph, tensor, quantized_weights[tensor.name])
        elif tensor.name in state_keys:
            _store_float16(model.graph, tensor)
    # The exporter's metadata contains stack traces with local file paths.
    for proto in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        proto.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    _write_model(model, metadata, path)


def _store_float16(graph: onnx.GraphProto, tensor: onnx.TensorProto) -> None:
    """Replace the initializer `tensor` by a float16 copy and a node that converts it back."""
    name = tensor.name + _FLOAT16_SUFFIX
    graph.node.insert(0, onnx.helper.make_node("Cast", [name], [tensor.name], to=onnx.TensorProto.FLOAT))
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), name))


def _store_codes(graph: onnx.GraphProto, tensor: onnx.TensorProto, weight: QuantizedWeight) -> None:
    """Replace the initializer `tensor` by two codes per byte, and by nodes that ONNX Runtime folds on loading."""
    name, codes, levels = tensor.name, weight.codes.numpy().astype(np.uint8), LEVELS.numpy()
    arrays = {
        "bytes": 16 * codes[:, ::2] + codes[:, 1::2],
        "table": np.column_stack([levels.repeat(16), np.tile(levels, 16)]),
        "row_scales": weight.row_scales.numpy()[..., None],
        "column_scales": weight.column_scales.numpy().reshape(-1, 2),
        "shape": np.array(tensor.dims),
    }
    graph.initializer.remove(tensor)
    graph.initializer.extend(numpy_helper.from_array(array, f"{name}.{key}") for key, array in arrays.items())
    make_node = onnx.helper.make_node
    nodes = [
        make_node("Cast", [f"{name}.bytes"], [f"{name}.indices"], to=onnx.TensorProto.INT32),
        make_node("Gather", [f"{name}.table", f"{name}.indices"], [f"{name}.levels"]),
        make_node("Mul", [f"{name}.levels", f"{name}.row_scales"], [f"{name}.rows"]),
        make_node("Mul", [f"{name}.rows", f"{name}.column_scales"], [f"{name}.matrix"]),
        make_node("Reshape", [f"{name}.matrix", f"{name}.shape"], [name]),
    ]
    for node in reversed(nodes):
        graph.node.insert(0, node)


def add_metadata(path: Path, metadata: dict[str, str]) -> None:
    model = onnx.load(path)
    _write_model(model, {entry.key: entry.value for entry in model.metadata_props} | metadata, path)


def _write_model(model: onnx.ModelProto, metadata: dict[str, str], path: Path) -> None:
    onnx.helper.set_model_props(model, metadata)
    with replacing(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Return the float32 state dict of a network that `export_network` wrote."""
    return {
        tensor.name.removesuffix(_FLOAT16_SUFFIX): torch.tensor(numpy_helper.to_array(tensor)).float()
        for tensor in onnx.load(path).graph.initializer
        if tensor.name.endswith(_FLOAT16_SUFFIX)
    }
