from functools import partial
from secrets import token_hex
from unittest.mock import patch

from ray._private import parameter
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class SeparateFolders(FakeMultiNodeProvider):
    """Ray's fake provider, but each node unpacks a job's files into a folder of its own, as a real machine would.

    Otherwise each new node deletes the working directory of the others' workers.
    """

    def _create_node_with_resources_and_labels(self, *arguments, **options):
        with (
            self.lock,
            patch.object(parameter, "RayParams", partial(parameter.RayParams, runtime_env_dir_name=token_hex(4))),
        ):
            super()._create_node_with_resources_and_labels(*arguments, **options)
