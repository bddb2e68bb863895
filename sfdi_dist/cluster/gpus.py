"""Keeps each process to the GPUs that it reserved."""

import ctypes.util
import os
import shutil
import socket
from importlib.util import find_spec

from sfdi_dist.errors import UsageError

LOGICAL_GPUS = "SFDI_LOGICAL_GPUS"  # 1 on nodes that only pretend to have GPUs, to rehearse a cluster without any


def has_cuda_libraries() -> bool:
    """Whether TensorFlow could use a GPU here, with the libraries of the `gpu` extra or the system's own."""
    if find_spec("nvidia") and find_spec("nvidia.cudnn"):
        return True
    return ctypes.util.find_library("cudnn") is not None


def has_usable_gpu() -> bool:
    """Whether this machine has NVIDIA's driver and TensorFlow's libraries for it. TensorFlow is not loaded to ask."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and shutil.which("nvidia-smi") is not None and has_cuda_libraries()


def hide_gpus() -> None:
    """Keep TensorFlow off every GPU. Call this before it first looks for devices."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def require_gpu() -> None:
    """Refuse to go on without a GPU, where TensorFlow would quietly use the CPU."""
    if os.environ.get(LOGICAL_GPUS) == "1":
        return
    import tensorflow as tf

    if not tf.config.list_physical_devices("GPU"):
        raise UsageError(
            f"A GPU was reserved on {socket.gethostname()}, but TensorFlow sees none there. That machine needs "
            "NVIDIA's driver and `sfdi-dist[gpu]`, and a container needs NVIDIA's container toolkit and "
            "NVIDIA_VISIBLE_DEVICES. To use the CPU, give --no-gpus."
        )


def honour(wanted: bool | None) -> None:
    """In this process, demand a GPU if one was asked for, and hide all if they were declined."""
    if wanted is False:
        hide_gpus()
    elif wanted:
        require_gpu()


def use_reserved_gpus() -> None:
    """In a Ray worker, demand the GPU that it reserved, or hide all GPUs if it reserved none.

    Ray hides none from a worker that reserved none, so TensorFlow would take the first from its rightful user.
    """
    import ray

    honour(bool(ray.get_gpu_ids()))
