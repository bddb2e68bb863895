"""`python -m sfdi_dist`, which is the `sfdi` command."""

from sfdi_dist.cli import main

main()
