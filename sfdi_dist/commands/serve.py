"""`sfdi serve`: the HTTP service."""

from collections.abc import Mapping, Sequence
from typing import Any

from sfdi_dist.commands.map import mapper_with_model
from sfdi_dist.commands.options import Options
from sfdi_dist.service.application import serve
from sfdi_dist.service.gate import Limits


def main(model: str, host: str, port: int, roots: Sequence[str], limits: Mapping[str, Any], options: Options) -> int:
    """Serve the model until the process is told to stop. `limits` holds the fields of `Limits`."""
    mapper = mapper_with_model(model, options)
    serve(mapper, host=host, port=port, roots=roots, limits=Limits(**limits), address=options.address)
    return 0
