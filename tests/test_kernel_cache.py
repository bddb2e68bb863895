import json
import os
import subprocess
import sys
from pathlib import Path

import sfdi_dist

HELPERS = """
from typing import NamedTuple
import numpy as np
from sfdi_dist.kernels import inline

OFFSET = 1
SCALE = 10
TABLE = np.array([100])

class Pair(NamedTuple):
    first: int
    second: int

@inline
def shifted(x):
    return x + OFFSET

@inline
def doubled(x):
    return 2 * x
"""
KERNELS = """
import json
from lab import helpers
from lab.helpers import TABLE, Pair, doubled, shifted
from sfdi_dist.kernels import kernel

@kernel
def untouched(x):
    return x - 1

@kernel
def helper_code(x):
    return doubled(x)

@kernel
def helper_constant(x):
    return shifted(x)

@kernel
def module_attribute(x):
    return helpers.SCALE

@kernel
def array(x):
    return TABLE[0]

@kernel
def field(pair: Pair):
    return pair.first

def main():
    calls = dict.fromkeys([untouched, helper_code, helper_constant, module_attribute, array], 5)
    calls[field] = Pair(first=1, second=2)
    values = {function.__name__: function(argument) for function, argument in calls.items()}
    print(json.dumps([list(values.values()), [function.__name__ for function in calls if function.stats.cache_hits]]))
"""


def test_an_edit_recompiles_the_kernels_that_it_changes_and_no_others(tmp_path):
    def values_and_cached(helpers, kernels, seed):
        working_folder = tmp_path / seed  # a new one each time, as a Ray job's is
        (working_folder / "lab").mkdir(parents=True)
        (working_folder / "lab/helpers.py").write_text(helpers)
        (working_folder / "lab/kernels.py").write_text(kernels)
        environment = os.environ | {
            "PYTHONPATH": str(Path(sfdi_dist.__file__).parents[1]),
            "PYTHONHASHSEED": seed,
            "NUMBA_CACHE_DIR": "",
            "XDG_CACHE_HOME": str(tmp_path),
        }
        command = [sys.executable, "-B", "-c", "from lab.kernels import main; main()"]
        done = subprocess.run(command, cwd=working_folder, env=environment, capture_output=True, text=True, check=True)
        values, cached = json.loads(done.stdout)
        assert done.stderr.count("Compiling for this processor") == (0 if len(cached) == len(values) else 1)
        return [values, cached]

    assert values_and_cached(HELPERS, KERNELS, "1") == [[4, 10, 6, 10, 100, 1], []]

    commented = KERNELS.replace("    return x - 1", '    """Prose."""\n\n    return x - 1  # more')
    values, cached = values_and_cached("# Prose.\n" + HELPERS, commented, "2")
    assert (values, len(cached)) == ([4, 10, 6, 10, 100, 1], 6)

    edited = HELPERS.replace("OFFSET = 1", "OFFSET = 2").replace("SCALE = 10", "SCALE = 20").replace("[100]", "[200]")
    edited = edited.replace("2 * x", "3 * x").replace("first: int\n    second: int", "second: int\n    first: int")
    assert values_and_cached(edited, KERNELS, "3") == [[4, 15, 7, 20, 200, 1], ["untouched"]]
