"""`sfdi ingest` as an entry point for `ray job submit`."""

import sys

from sfdi_dist.cli import main

if __name__ == "__main__":
    main(["ingest", *sys.argv[1:]])
