"""`sfdi synthesize`: synthetic patches, from a class's GAN through the decoder."""

from collections.abc import Iterator
from itertools import starmap

import numpy as np

from sfdi_dist.cluster.capacity import Needs, memory_for
from sfdi_dist.cluster.connection import Cluster, fan_out
from sfdi_dist.errors import SfdiError
from sfdi_dist.models.card import ModelCard
from sfdi_dist.runs import console
from sfdi_dist.runs.output import Output
from sfdi_dist.settings import Settings
from sfdi_dist.storage import files
from sfdi_dist.storage.shards import write_shard

WRITES = "patches", "figures"
_SHARD = 2048  # patches


def _draw_shard(
    card: ModelCard, model_folder: str, name: str, count: int, seed: tuple[int, ...], path: str, sheet: str | None
) -> None:
    from sfdi_dist.models.family import share_the_machine
    from sfdi_dist.models.model import Model
    from sfdi_dist.report.figures import contact_sheet

    share_the_machine()
    patches = Model(card, model_folder).synthesize(name, count, seed)
    group = name, patches, np.full((count, 2), -1)
    write_shard(
        path,
        [group],
        patch_shape=patches.shape[1:],
        sample="synthetic",
        patient="synthetic",
        provenance=card.provenance,
        synthetic=True,
    )
    if sheet:
        files.write_bytes(sheet, contact_sheet(patches, name, card.provenance.instrument))


def synthesize(
    output: Output, cluster: Cluster, settings: Settings, model_folder: str, card: ModelCard, name: str, count: int
) -> None:
    """Replaces what an earlier run drew for this class and seed, and keeps the rest."""
    out, label = output.folder, card.label_of(name)
    stem = f"synthetic-{label + 1}-seed{settings.seed}"
    counts = {
        f"patches/{stem}-{start // _SHARD:05}.parquet": min(_SHARD, count - start) for start in range(0, count, _SHARD)
    }
    sheet, fingerprint = f"figures/{stem}.jpg", files.fingerprint(card.fingerprint, card.weights, count)
    if (earlier := output.record.stages.get(stem)) and earlier.fingerprint == fingerprint and output.is_whole(earlier):
        console.say("synthesize: up to date")
        return
    calls = []
    for index, (path, size) in enumerate(counts.items()):
        seed, sheet_path = (settings.seed, label, index), None if index else f"{out}/{sheet}"
        calls.append((path, (card, model_folder, name, size, seed, f"{out}/{path}", sheet_path)))

    def results() -> Iterator[object]:
        if not cluster.is_given:
            return starmap(_draw_shard, (arguments for _, arguments in calls))
        gpus = cluster.connect([out, model_folder]).gpus_for(settings.gpus)
        needs = Needs(
            gpus=gpus, memory=memory_for(_SHARD * 4096 * card.provenance.instrument.channels, tensorflow=True)
        )
        return (result for _, result in fan_out(_draw_shard, calls, needs, "Synthesis"))

    with output.stage(stem, settings) as stage, console.progress() as show:
        files.sweep(f"{out}/patches", lambda file: file.startswith(f"{stem}-") and file.endswith(".parquet"))
        for done, result in enumerate(results(), 1):
            if isinstance(result, SfdiError):
                raise result
            show("shards", done, len(calls))
        stage.fingerprint, stage.files = fingerprint, {path: output.size(path) for path in (*counts, sheet)}
    console.say(f"{count} synthetic patches are in {out}/patches, and a contact sheet is {out}/{sheet}")
