"""Which training steps run again after a change. What is expected is written out here, not read from the steps."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from sfdi_dist.models.split import Split
from sfdi_dist.settings import Settings
from tests.helpers import ROOT
from tests.training.listed import listed_plan

ON_PATCHES = {"autoencoder", "texture", "gan", "classifier", "embedding", "familiarity"}
ON_DATA = ON_PATCHES | {"segmenter"}
SHAPE_NO_WEIGHTS = {
    # These act through the patches, the provenance or the split, which are changed on their own below.
    *("preset", "light_model", "patches_per_class", "unlabelled_patches", "training.validation_share"),
    *("solver", "folds", "gpus", "shared_disk", "maps"),
    *("training.stages", "training.workers", "training.checkpoint_every"),
}


def setting_names(section=None):
    for name, value in section or Settings():
        if isinstance(value, BaseModel):
            yield from (f"{name}.{inner}" for inner in setting_names(value))
        else:
            yield name


def shaped_by(name, preset, synthetic):
    """The steps whose weights this setting shapes. A new setting fails here until it is listed."""
    section = name.split(".")[0]
    if name in SHAPE_NO_WEIGHTS or section in SHAPE_NO_WEIGHTS:
        return set()
    if name == "seed":
        return ON_DATA | {"properties"}
    if name == "training.pool_mb":
        return ON_DATA
    if name == "training.mixed_precision":
        return ON_PATCHES if preset == "paper" else set()
    if section in ("autoencoder", "augmentation"):
        return ON_PATCHES
    if name in ("classifier.layers", "classifier.units") and preset == "fast":  # trained with the encoder
        return ON_PATCHES
    if section == "classifier" or name == "training.synthetic_share":
        return {"classifier"}
    if section in ("gan", "texture"):
        draws_for_classifier = synthetic and (section == "gan" or preset == "fast")
        return {section, "classifier"} if draws_for_classifier else {section}
    assert section in ("embedding", "familiarity", "properties", "segmenter"), f"Say which steps {name} shapes."
    return {section}


def steps_of(preset, synthetic):
    steps = {"autoencoder", "gan", "familiarity", "properties"}
    if preset == "fast":
        steps |= {"texture", "segmenter"}
    if preset != "fast" or synthetic:
        steps.add("classifier")
    if preset != "beta-vae":
        steps.add("embedding")
    return steps


def with_setting_changed(plan, name, amount):
    """Validation is left out, as a fingerprint must notice any value."""
    value = attrgetter(name)(plan.settings)
    if name == "autoencoder.kind":
        value = "perceptron" if value == "dense-convolutional" else "dense-convolutional"
    elif value is None or isinstance(value, bool):
        value = not value
    elif isinstance(value, tuple):
        value = value[::-1]
    else:
        value += str(amount) if isinstance(value, str) else amount
    section, _, field = name.partition(".")
    if field:
        value = getattr(plan.settings, section).model_copy(update={field: value})
    return replace(plan, settings=plan.settings.model_copy(update={section: value}))


def with_sample_changed(plan, name, **changes):
    groups = [group._replace(**changes) if group.sample == name else group for group in plan.groups]
    return replace(plan, groups=groups)


def with_scan_changed(plan, name, **changes):
    return replace(plan, scans=[scan._replace(**changes) if scan.sample == name else scan for scan in plan.scans])


def with_provenance(plan, **changes):
    return replace(plan, provenance=plan.provenance.model_copy(update=changes))


def changed_inputs(plan, patient):
    """(what changed, the plan after it, the steps that it shapes, whether the model must be calibrated again)."""
    own = f"{patient}-1"
    other = "Bea" if patient == "Ann" else "Ann"
    instrument = plan.provenance.instrument.model_copy(update={"pixel_size_mm": 0.1})
    swapped = Split(training=sorted({"Ann", "Bea", "Cat", "Val"} - {patient}), validation=[patient])
    fewer = [group for group in plan.groups if group.sample != own]
    return [
        ("training patches", with_sample_changed(plan, own, fingerprint="other"), ON_DATA, True),
        ("their number", with_sample_changed(plan, own, rows=7), ON_DATA, True),
        ("their class", with_sample_changed(plan, own, label=0), ON_DATA, True),
        ("a sample left out", replace(plan, groups=fewer), ON_DATA, True),
        ("a sample moved to validation", with_sample_changed(plan, own, patient="Val"), ON_DATA, True),
        ("a sample moved to training", with_sample_changed(plan, "Val-1", patient=patient), ON_DATA, True),
        ("a sample moved within training", with_sample_changed(plan, own, patient=other), ON_DATA, True),
        ("the split", replace(plan, split=swapped), ON_DATA, True),
        ("a class without labels", with_provenance(plan, classes=("fat", "gland", "tumour", "skin")), ON_DATA, True),
        ("the instrument", with_provenance(plan, instrument=instrument), ON_DATA, True),
        ("validation patches", with_sample_changed(plan, "Val-1", fingerprint="other"), set(), True),
        ("which classes are malignant", with_provenance(plan, malignant=("gland",)), set(), True),
        ("a scan's digests", with_sample_changed(plan, own, digests=("other",)), set(), True),
        ("the light model", with_provenance(plan, light_model="analytic"), {"properties"}, True),
        ("the refractive index", with_provenance(plan, refractive_index=1.33), {"properties"}, True),
        ("γ", with_provenance(plan, gamma=1.5), {"properties"}, True),
        ("the frequencies fitted", with_provenance(plan, property_frequencies=(0.0, 0.1)), {"properties"}, True),
        ("a whole scan", with_scan_changed(plan, own, fingerprint="other"), {"segmenter"}, True),
        ("a validation scan", with_scan_changed(plan, "Val-1", fingerprint="other"), {"segmenter"}, True),
        ("a pathology", with_scan_changed(plan, own, pathology="negative"), set(), True),
        ("where a whole scan lies", with_scan_changed(plan, own, path="moved.npz"), set(), False),
        ("where a shard lies", with_sample_changed(plan, own, path="moved.parquet"), set(), False),
    ]


@settings(max_examples=12)
@given(st.integers(0, 99), st.sampled_from([0, 0.25]), st.integers(1, 9), st.sampled_from(["Ann", "Bea", "Cat"]))
@pytest.mark.parametrize("preset", ["fast", "paper", "beta-vae"])
def test_each_change_runs_exactly_the_steps_that_depend_on_it_again(preset, seed, synthetic, amount, patient):
    plan = listed_plan(preset, {"seed": seed, "training": {"synthetic_share": synthetic}})
    with TemporaryDirectory() as folder:

        def to_run(plan):
            return {step.name for step in plan.steps_to_run(folder)}

        assert to_run(plan) == steps_of(preset, synthetic)
        for name in plan.files().values():
            Path(folder, name).touch()
        assert to_run(plan) == set()

        for name in setting_names():
            changed = with_setting_changed(plan, name, amount)
            steps = steps_of(preset, changed.settings.training.synthetic_share)
            if name == "autoencoder.kind":
                steps = (steps | {"classifier"}) - {"texture", "segmenter"}
            if name == "autoencoder.latent":
                steps.add("embedding")
            expected = shaped_by(name, preset, synthetic) & steps
            assert to_run(changed) == expected, name
            shapes_maps = bool(expected & {"autoencoder", "classifier", "familiarity", "segmenter"})
            assert (changed.fingerprint != plan.fingerprint) == shapes_maps, name

        for what, changed, shaped, recalibrated in changed_inputs(plan, patient):
            assert to_run(changed) == shaped & steps_of(preset, synthetic), what
            assert (changed.fingerprint != plan.fingerprint) == recalibrated, what


@pytest.mark.parametrize(
    ("preset", "changes", "expected"),
    [
        ("fast", {}, "autoencoder familiarity segmenter"),
        ("fast", {"solver": "network"}, "autoencoder familiarity segmenter properties"),
        ("fast", {"training": {"stages": ["embedding"]}}, "autoencoder texture embedding familiarity segmenter"),
        ("fast", {"training": {"synthetic_share": 0.1}}, "autoencoder texture gan classifier familiarity segmenter"),
        ("paper", {"training": {"stages": ["texture", "gan"]}}, "autoencoder gan classifier familiarity"),
    ],
)
def test_a_step_brings_what_it_needs(preset, changes, expected):
    plan = listed_plan(preset, {"training": {"stages": []}}, changes)
    assert [step.name for step in plan.wanted_steps()] == expected.split()


FINGERPRINTS_AFTER_EDITS = """
import json, sys
from pathlib import Path
from sfdi_dist import source_digest
from tests.training.listed import listed_plan

def fingerprints():
    for function in vars(source_digest).values():
        getattr(function, "cache_clear", lambda: None)()
    plan = listed_plan("fast")
    assert plan.worker_memory > 1 << 30
    return plan.step_fingerprints | {"plan": plan.fingerprint}

found = [fingerprints()]
for name in sys.argv[1:]:
    with Path("sfdi_dist", name).open("a") as file:
        file.write("EDITED = True\\n")
    found.append(fingerprints())
assert "tensorflow" not in sys.modules
print(json.dumps(found))
"""


def test_a_change_to_the_code_outdates_what_that_code_makes_and_planning_loads_no_tensorflow(tmp_path):
    expected = {
        "models/fast/encoder.py": (ON_PATCHES - {"classifier"}) | {"plan"},
        "models/retexturing.py": {"familiarity", "plan"},
        "models/segmenter/tiles.py": {"segmenter", "plan"},
        "evaluation/limits.py": {"plan"},
        "models/embedding.py": {"embedding"},
        "training/calibration.py": {"plan"},
        "models/paper/autoencoders.py": set(),
    }
    for package in ("sfdi_dist", "tests"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    command = [sys.executable, "-c", FINGERPRINTS_AFTER_EDITS, *expected]
    found = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)
    for name, before, after in zip(expected, found, found[1:], strict=False):
        assert {step for step in before if before[step] != after[step]} == expected[name], name


def test_a_run_without_whole_scans_trains_on_its_patches_alone():
    plan = replace(listed_plan("fast"), scans=[])
    assert "segmenter" not in [step.name for step in plan.steps]
    assert plan.held_out_scans() == []


def test_every_scan_is_held_out_of_the_map_that_judges_it():
    fast = listed_plan("fast")
    assert {scan.patient: fold for scan, fold in fast.held_out_scans()} == fast.fold_of_patient
    assert sorted(fast.fold_of_patient) == ["Ann", "Bea", "Cat", "Val"]
    assert {scan.patient for scan, _ in listed_plan("paper").held_out_scans()} == {"Val"}


def test_labels_that_are_points_or_lines_train_on_patches_but_still_set_limits():
    plan = listed_plan("fast")
    plan = replace(plan, scans=[scan._replace(has_broad_labels=False) for scan in plan.scans])
    assert "segmenter" not in [step.name for step in plan.steps]
    assert {scan.patient for scan, _ in plan.held_out_scans()} == {"Val"}
