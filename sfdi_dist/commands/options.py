"""The options that every command shares, and the settings and the cluster that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from sfdi_dist.cluster.connection import Cluster
from sfdi_dist.settings import Settings, resolve_settings
from sfdi_dist.storage import files
from sfdi_dist.study.documents import explained, read_yaml, refuse


@dataclass(frozen=True)
class Options:
    """What the user chose, beside a command's own arguments.

    Attributes
    ----------
    config
        The path of a YAML file of settings.
    address
        A Ray cluster. Without one, the job's cluster is used, or else a private one on this machine.
    changes
        The settings that were given on the command line, nested as in the file. They beat the file.
    """

    config: str | None = None
    address: str | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)

    def settings(self, *more: Mapping[str, Any], source: str | None = None) -> Settings:
        """The preset, changed by the file, then by the command line, then by each of `more`.

        `source` names the file that `more` was read from, for the message if a value is refused.
        """
        from_file = {}
        if self.config:
            from_file = read_yaml(files.absolute(self.config))
        try:
            return resolve_settings(from_file, self.changes, *more)
        except ValidationError as error:
            suspects = [path for path in (source, self.config) if path]
            if self.changes:
                suspects.append("the options")
            raise refuse(" or ".join(suspects), list(explained(error, Settings))) from error

    def cluster(self) -> Cluster:
        """The Ray that the command may use, for a `with` block. Nothing starts until it is needed."""
        return Cluster(self.address, self.settings())
