"""A plan of patches that are only listed. No shard is written, so nothing can be trained from it."""

from sfdi_dist.models.split import Split
from sfdi_dist.optics.instrument import Instrument
from sfdi_dist.settings import resolve_settings
from sfdi_dist.storage.record import Provenance
from sfdi_dist.training.groups import Group
from sfdi_dist.training.plan import Plan
from sfdi_dist.training.whole_scans import WholeScan

PROVENANCE = Provenance(
    instrument=Instrument(wavelengths_nm=(660,), frequencies_per_mm=(0, 0.2), pixel_size_mm=0.125),
    light_model="transport",
    refractive_index=1.4,
    gamma=1.8,
    property_frequencies=(0, 0.2),
    classes=("fat", "gland", "tumour"),
    malignant=("tumour",),
    simulated=True,
)
# Two samples of each patient, so that one can move without the split changing.
GROUPS = [
    Group(f"{sample}.parquet", label, sample, patient, label, 32, f"patches of {sample}", (f"scan of {sample}",))
    for patient in ("Ann", "Bea", "Cat", "Val")
    for sample in (f"{patient}-1", f"{patient}-2")
    for label in range(3)
]
SCANS = [
    WholeScan(f"{sample}.npz", sample, patient, f"whole {sample}", "surface", None, (f"scan of {sample}",))
    for sample, patient in sorted({(group.sample, group.patient) for group in GROUPS})
]
SPLIT = Split(training=["Ann", "Bea", "Cat"], validation=["Val"])


def listed_plan(preset, *changes):
    stages = ["autoencoder", "classifier", "texture", "gan", "embedding", "properties"]
    settings = resolve_settings({"preset": preset, "training": {"stages": stages}}, *changes)
    return Plan(PROVENANCE, settings, GROUPS, SPLIT, SCANS)
