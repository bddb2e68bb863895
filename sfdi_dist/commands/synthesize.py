"""`sfdi synthesize`: synthetic patches, from a class's GAN through the decoder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sfdi_dist.cluster import gpus
from sfdi_dist.cluster.capacity import Needs, memory_for
from sfdi_dist.cluster.connection import Cluster, fan_out
from sfdi_dist.commands.options import Options
from sfdi_dist.errors import SfdiError
from sfdi_dist.models.card import ModelCard
from sfdi_dist.models.model import Model
from sfdi_dist.runs import console
from sfdi_dist.runs.output import Output, opened
from sfdi_dist.settings import PATCH, Settings
from sfdi_dist.source_digest import source_digest
from sfdi_dist.storage import files
from sfdi_dist.storage.shards import write_shard

WRITES = ("patches", "figures")
_PATCHES_PER_SHARD = 2048
_BYTES_PER_CHANNEL = PATCH * PATCH * 4  # of one float32 patch
_NO_POSITION = -1  # a synthetic patch was cut from no image


@dataclass(frozen=True)
class _Shard:
    """One task's work. The paths are under the output folder."""

    class_name: str
    count: int
    seed: tuple[int, ...]
    path: str
    summary_stem: str | None  # of the contact sheet and the table of properties, which only the first shard writes


def main(model: str, class_name: str, count: int, out: str, options: Options) -> int:
    """Draw `count` patches of a class. They replace those drawn before for this class and seed, and no others."""
    settings = options.settings()
    model_folder = files.absolute(model)
    card = ModelCard.read(model_folder)
    card.require(model_folder, f"gan-{card.label_of(class_name)}")
    with opened(out, *WRITES) as output, options.cluster() as cluster:
        _synthesize(output, cluster, settings, model_folder, card, class_name, count)
    return output.exit_status


def _synthesize(
    output: Output,
    cluster: Cluster,
    settings: Settings,
    model_folder: str,
    card: ModelCard,
    class_name: str,
    count: int,
) -> None:
    out = output.folder
    label = card.label_of(class_name)
    name = f"synthetic-{label + 1}-seed{settings.seed}"
    fingerprint = files.fingerprint(card.fingerprint, card.weights, count, source_digest(__name__))
    earlier = output.record.stages.get(name)
    if earlier and earlier.fingerprint == fingerprint and output.is_whole(earlier):
        console.say("synthesize: up to date")
        return

    if earlier:
        output.set_aside.add(name, "synthesize", earlier, "The patches were asked for again.")
    stem = f"figures/{name}"
    shards = []
    for index, start in enumerate(range(0, count, _PATCHES_PER_SHARD)):
        shard = _Shard(
            class_name=class_name,
            count=min(_PATCHES_PER_SHARD, count - start),
            seed=(settings.seed, label, index),
            path=f"patches/{name}-{index:05}.parquet",
            summary_stem=stem if index == 0 else None,
        )
        shards.append(shard)

    with output.stage(name, settings) as stage, console.progress() as show:
        # Any shard of this name that is still here is from an attempt that never finished.
        files.sweep(f"{out}/patches", lambda file: file.startswith(f"{name}-") and file.endswith(".parquet"))
        for done, _ in enumerate(_draw_on(cluster, settings, card, model_folder, shards, out), 1):
            show("shards", done, len(shards))
        stage.fingerprint = fingerprint
        written = [*(shard.path for shard in shards), f"{stem}.jpg", f"{stem}.csv"]
        stage.files = {path: output.size(path) for path in written}
    output.set_aside.discard_replaced(name, "synthesize", stage)
    output.save()
    console.say(f"{count} synthetic patches are in {out}/patches")
    console.say(f"A contact sheet is {out}/{stem}.jpg, and their optical properties are in {out}/{stem}.csv")


def _draw_on(
    cluster: Cluster, settings: Settings, card: ModelCard, model_folder: str, shards: Sequence[_Shard], out: str
) -> Iterator[_Shard]:
    """Draw the shards on the cluster if one was given, and otherwise in this process. Yields each when it is done."""
    if not cluster.is_given:
        gpus.honour(settings.gpus)
        model = Model(card, model_folder)
        for shard in shards:
            _draw_shard(model, shard, out)
            yield shard
        return
    capacity = cluster.connect([out, model_folder])
    shard_bytes = _PATCHES_PER_SHARD * _BYTES_PER_CHANNEL * card.provenance.instrument.channels
    needs = Needs(gpus=capacity.gpus_for(settings.gpus), memory=memory_for(shard_bytes, tensorflow=True))
    calls = [(shard, (card, model_folder, shard, out)) for shard in shards]
    for shard, result in fan_out(_load_and_draw, calls, needs, "Synthesis"):
        if isinstance(result, SfdiError):
            raise result
        yield shard


def _load_and_draw(card: ModelCard, model_folder: str, shard: _Shard, out: str) -> None:
    _draw_shard(Model(card, model_folder), shard, out)


def _draw_shard(model: Model, shard: _Shard, out: str) -> None:
    from sfdi_dist.report.figures import contact_sheet
    from sfdi_dist.report.patch_properties import synthetic_table

    card = model.card
    patches = model.synthesize(shard.class_name, shard.count, shard.seed)
    centres = np.full((shard.count, 2), _NO_POSITION)
    write_shard(
        f"{out}/{shard.path}",
        [(shard.class_name, patches, centres)],
        patch_shape=patches.shape[1:],
        sample="synthetic",
        patient="synthetic",
        provenance=card.provenance,
        synthetic=True,
    )
    if shard.summary_stem:
        sheet = contact_sheet(patches, shard.class_name, card.provenance.instrument)
        files.write_bytes(f"{out}/{shard.summary_stem}.jpg", sheet)
        files.write_bytes(f"{out}/{shard.summary_stem}.csv", synthetic_table(patches, shard.class_name, card))
