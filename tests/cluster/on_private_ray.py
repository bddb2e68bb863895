"""Starts a private Ray with one logical GPU, writes what it finds to a JSON file, and waits to be killed.

It is a program, since Ray reads its settings when it is first imported.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from sfdi_dist.cluster import internals
from sfdi_dist.cluster.capacity import Needs
from sfdi_dist.cluster.connection import connected, fan_out


def twice(needs):
    def look():
        return {"pid": os.getpid(), "visible": os.environ.get("CUDA_VISIBLE_DEVICES"), "temp": tempfile.gettempdir()}

    return [result for _ in range(2) for _, result in fan_out(look, [(0, ())], needs, "A look")]


if __name__ == "__main__":
    os.environ["RAY_OVERRIDE_RESOURCES"] = json.dumps({"GPU": 1})
    os.environ["SFDI_LOGICAL_GPUS"] = "1"
    with connected():
        import ray

        found = {
            "cpu_tasks": twice(Needs()),
            "gpu_tasks": twice(Needs(gpus=1)),
            "resources": ray.cluster_resources(),
            "address": ray.util.get_node_ip_address(),
            "dead_jobs": list(internals.dead_job_ids()),
        }
        Path(f"{sys.argv[1]}.partial").write_text(json.dumps(found))
        os.rename(f"{sys.argv[1]}.partial", sys.argv[1])
        time.sleep(600)
