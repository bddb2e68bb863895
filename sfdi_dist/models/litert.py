"""Running an exported graph on the CPU, with LiteRT and without TensorFlow."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from ai_edge_litert.interpreter import Interpreter

_STANDARD_ERROR = 2  # its file descriptor
_MOST_BYTES_OF_COPIES = 1 << 30  # each interpreter repacks the weights, and the `paper` preset has 400 MB of them


class ExportedGraph:
    """A graph in LiteRT's format, as a function of float32 arrays that several threads may call at once.

    Each call borrows an interpreter and runs on its caller's thread. LiteRT's own threads would not survive a fork.
    """

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._idle: list[Interpreter] = []
        self._may_run = threading.Semaphore(max(1, _MOST_BYTES_OF_COPIES // len(content)))

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        """Run the graph. The arrays' shapes may differ from one call to the next."""
        with self._may_run:
            try:
                interpreter = self._idle.pop()
            except IndexError:
                interpreter = Interpreter(model_content=self._content, num_threads=1)
            result = _run(interpreter, arrays)
            self._idle.append(interpreter)
        return result


def _run(interpreter: Interpreter, arrays: tuple[np.ndarray, ...]) -> np.ndarray:
    inputs = [details["index"] for details in interpreter.get_input_details()]
    for index, array in zip(inputs, arrays, strict=True):
        interpreter.resize_tensor_input(index, array.shape)
    with _first_message_silenced():
        interpreter.allocate_tensors()
    for index, array in zip(inputs, arrays, strict=True):
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    (output,) = interpreter.get_output_details()
    return interpreter.get_tensor(output["index"])


_first_message_is_past = threading.Event()
_muting = threading.Lock()


@contextmanager
def _first_message_silenced() -> Iterator[None]:
    """Silence standard error around a process's first allocation, which prints a line that no setting turns off."""
    if _first_message_is_past.is_set():
        yield
        return
    with _muting, open(os.devnull, "wb") as nowhere:
        original = os.dup(_STANDARD_ERROR)
        os.dup2(nowhere.fileno(), _STANDARD_ERROR)
        try:
            yield
        finally:
            os.dup2(original, _STANDARD_ERROR)
            os.close(original)
            _first_message_is_past.set()
