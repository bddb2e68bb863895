"""Running TensorFlow on NumPy arrays, and moving weights between Keras and arrays."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf

from sfdi_dist.errors import SfdiError
from sfdi_dist.models.graphs import ArrayFunction, Graph
from sfdi_dist.threads import thread_count

Tensor = Any  # TensorFlow's or Keras's; neither ships type stubs
_ALIGNMENT = 64  # bytes; TensorFlow adopts no array that starts elsewhere


def configure_tensorflow() -> None:
    """Keep TensorFlow to the cores and the GPU memory that this process needs. Ray does neither for it."""
    try:
        tf.config.threading.set_intra_op_parallelism_threads(thread_count())
        tf.config.threading.set_inter_op_parallelism_threads(thread_count())
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
    except RuntimeError:
        return  # TensorFlow is already running, as its user set it up


def compiled(function: Callable[..., Any], *shapes: Sequence[int | None]) -> Callable[..., Any]:
    """A function of tensors as the same function of NumPy arrays. It is traced once, at its first call.

    Parameters
    ----------
    function
        Takes float32 tensors. The networks that it calls must be built already.
    shapes
        The shape of each argument, with None for a length that varies.
    """
    tracing = threading.Lock()

    @cache
    def traced() -> Callable[..., Any]:
        return _traced(function, shapes)

    def on_arrays(*arrays: np.ndarray) -> Any:
        with tracing:
            concrete = traced()
        results = concrete(*(as_tensor(array) for array in arrays))
        return keras.tree.map_structure(np.asarray, results)

    return on_arrays


def _traced(function: Callable[..., Any], shapes: Sequence[Sequence[int | None]]) -> Any:
    specifications = [tf.TensorSpec(shape) for shape in shapes]
    return tf.function(function, autograph=False).get_concrete_function(*specifications)


def on_tensorflow(graphs: Mapping[str, Graph]) -> dict[str, ArrayFunction]:
    """The graphs as functions of arrays, which run on a GPU if TensorFlow sees one."""
    return {name: compiled(graph.function, *graph.shapes) for name, graph in graphs.items()}


def to_litert(graph: Graph) -> bytes:
    """The graph with its weights, in LiteRT's format."""
    # The converter asks for the object that owns the weights, in order to save it. Without one it just freezes them.
    absl_logger = logging.getLogger("absl")
    with patch.object(absl_logger, "disabled", True):
        return tf.lite.TFLiteConverter.from_concrete_functions([_traced(*graph)]).convert()


def as_tensor(array: np.ndarray) -> Tensor:
    """The array as a tensor, without a copy where its memory lies as TensorFlow needs."""
    is_aligned = array.ctypes.data % _ALIGNMENT == 0
    if is_aligned and array.size > 0 and array.flags.c_contiguous and array.flags.writeable:
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.convert_to_tensor(array)


def weights_of(networks: Mapping[str, keras.Model]) -> dict[str, np.ndarray]:
    """The networks' weights, as arrays named `encoder.0`, `encoder.1` and so on."""
    return {
        f"{name}.{index}": weight
        for name, network in networks.items()
        for index, weight in enumerate(network.get_weights())
    }


def set_weights(network: keras.Model, name: str, arrays: Mapping[str, np.ndarray]) -> keras.Model:
    """Give a network the arrays that `weights_of` stored under its name, and return it."""
    try:
        network.set_weights([arrays[f"{name}.{index}"] for index in range(len(network.weights))])
    except (KeyError, ValueError) as error:
        raise SfdiError(
            f"The stored weights of the {name} do not fit the sizes in model.json. "
            "Copy the whole model folder again, or run `sfdi train` again."
        ) from error
    return network
