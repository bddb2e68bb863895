"""An old name, which commands/synthesize.py still imports."""

from sfdi_dist.models.runtime import configure_tensorflow as share_the_machine  # noqa: F401
