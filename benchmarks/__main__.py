import os
import platform
import subprocess
import sys

from sfdi_dist.threads import thread_count

NAMES = (
    "kernels",
    "solvers",
    "acquisition",
    "repairs",
    "height",
    "files",
    "training",
    "interfaces",
    "waits",
    "service",
    "watch",
    "pages",
    "scaling",
    "verdicts",
    "synthesis",
    "presets",
    "papers",
)

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"There is no benchmark {unknown.pop()!r}. Choose from {', '.join(NAMES)}.")
print(f"{thread_count()} cores, {platform.machine()}, Python {platform.python_version()}", flush=True)
for name in sys.argv[1:] or NAMES:  # each in a process of its own, so that none warms another
    subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}"], check=True, env={"TF_CPP_MIN_LOG_LEVEL": "3"} | os.environ
    )
