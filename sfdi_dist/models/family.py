"""Old names."""

from sfdi_dist.models.fast.networks import FastNetworks
from sfdi_dist.models.properties import property_network  # noqa: F401
from sfdi_dist.models.runtime import compiled, set_weights  # noqa: F401
from sfdi_dist.models.runtime import configure_tensorflow as share_the_machine  # noqa: F401


def Family(*arguments):  # type: ignore  # noqa
    return FastNetworks(*arguments, lambda name: None)
