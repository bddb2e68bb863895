"""`sfdi init`: a commented study file to start from."""

from importlib import resources

from sfdi_dist.errors import UsageError
from sfdi_dist.runs import console
from sfdi_dist.storage import files


def main(path: str) -> int:
    """Write the template to `path`, or to study.yaml in that folder."""
    if not path.lower().endswith((".yaml", ".yml")):
        path = f"{path}/study.yaml"
    path = files.absolute(path)
    if files.exists(path):
        raise UsageError(f"{path} already exists. Name another file.")
    template = resources.files("sfdi_dist.study").joinpath("template.yaml")
    files.write_bytes(path, template.read_bytes())
    console.say(f"Wrote {path}. Fill it in, then run `sfdi check` on it.")
    return 0
