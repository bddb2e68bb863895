"""The trained networks that a map needs, as functions of tensors.

Each is written once, in Keras. It is run by TensorFlow (`runtime.py`), or exported and run by LiteRT (`export.py`).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

ArrayFunction = Callable[..., np.ndarray]  # a graph, ready to be called on float32 arrays from any thread


class Graph(NamedTuple):
    """A function from float32 tensors to one tensor. The networks that it calls must be built already."""

    function: Callable[..., Any]
    shapes: Sequence[Sequence[int | None]]  # of each argument, with None for a length that varies
