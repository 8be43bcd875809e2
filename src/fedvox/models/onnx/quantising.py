"""8-bit weights for a graph's linear layers, with a scale for each block of 32 inputs.

ONNX Runtime's `quantize_dynamic` gives all of a layer's activations one scale, which a conformer's few large
channels set, and it holds three copies of the float32 weights. This holds one layer's. No data is needed, so
none can leak.
"""

from copy import copy
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from fedvox.errors import log

_BLOCK = 32
_CONTRIB = "com.microsoft"  # the domain of ONNX Runtime's own operators
_INT8_ARITHMETIC = 4  # MatMulNBits's accuracy_level: activations get 8 bits too, with a scale for each block


def quantised_graph(path: Path, exempt: str) -> Any:
    """The stored graph, with MatMulNBits for each product of activations and weights.

    Convolutions stay in float32, as do the nodes whose names begin with `exempt`.
    """
    log.info("Quantising the weights.")
    onnx = import_module("onnx")
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    added: list[Any] = []
    for node in graph.node:
        if node.op_type not in ("MatMul", "Gemm") or node.input[1] not in stored:
            continue
        if node.name.startswith(exempt) or len(stored[node.input[1]].dims) != 2:
            continue
        # From a copy, because reading fills a tensor with its data.
        weight = onnx.numpy_helper.to_array(copy(stored[node.input[1]]), str(path.parent))
        transposed = any(setting.name == "transB" and setting.i for setting in node.attribute)
        weight = weight if transposed else weight.T
        names = [f"{node.output[0]}.{part}" for part in ("weight", "scales")]
        added += map(onnx.numpy_helper.from_array, _in_blocks(weight), names)
        bias = ["", "", node.input[2]] if len(node.input) > 2 else []  # after zero points and group numbers
        sizes = {"N": weight.shape[0], "K": weight.shape[1], "bits": 8, "block_size": _BLOCK}
        inputs, outputs = [node.input[0], *names, *bias], list(node.output)
        node.CopyFrom(
            onnx.helper.make_node(
                "MatMulNBits", inputs, outputs, domain=_CONTRIB, accuracy_level=_INT8_ARITHMETIC, **sizes
            )
        )
    used = {name for node in graph.node for name in node.input}
    for at in reversed(range(len(graph.initializer))):
        if graph.initializer[at].name not in used:
            del graph.initializer[at]
    onnx.load_external_data_for_model(model, str(path.parent))
    graph.initializer.extend(added)
    model.opset_import.append(onnx.helper.make_opsetid(_CONTRIB, 1))
    return model


def _in_blocks(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From [outputs, inputs] to bytes [outputs, blocks, inputs], with 128 for 0, and their scales."""
    blocks = np.pad(weight, ((0, 0), (0, -weight.shape[1] % _BLOCK))).reshape(len(weight), -1, _BLOCK)
    scales = np.maximum(np.abs(blocks).max(2), 1e-30) / np.float32(127)
    return (np.rint(blocks / scales[:, :, None]) + 128).astype(np.uint8), scales
