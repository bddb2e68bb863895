"""Arrays that take long to compute and can always be computed again, kept in the user's cache folder."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from platformdirs import user_cache_path

from sfdi_dist.errors import SfdiError
from sfdi_dist.storage import files


def cached_arrays(file_name: str, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """What `compute` gives, or gave before. The .npz file's name must change with all that shapes the arrays."""
    path = (user_cache_path("sfdi-dist") / file_name).as_posix()
    with suppress(SfdiError):  # absent or damaged
        return files.read_arrays(path)
    arrays = compute()
    with suppress(SfdiError):  # a read-only home costs time, not the result
        files.write_arrays(path, arrays)
    return arrays
