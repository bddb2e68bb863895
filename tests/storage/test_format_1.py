"""format-1/ holds a tiny model and a shard as version 1 stores them, and what they gave. Never regenerate it."""

from pathlib import Path

import numpy as np
import pytest

import sfdi_dist as sfdi
from sfdi_dist.storage.record import RunRecord
from sfdi_dist.storage.shards import read_row_group
from sfdi_dist.training.groups import ingested

FOLDER = Path(__file__).with_name("format-1")


@pytest.fixture(scope="module")
def expected():
    return np.load(FOLDER / "expected.npz")


def test_a_stored_run_lists_its_patches_and_its_shard_opens(expected):
    provenance, groups = ingested(RunRecord.read(str(FOLDER)), str(FOLDER))
    assert provenance.malignant == ("carcinoma",) and len({group.patient for group in groups}) == 4
    np.testing.assert_array_equal(read_row_group(groups[0].path, groups[0].position)[0], expected["patches"])


def test_a_stored_model_gives_what_it_gave(expected):
    model = sfdi.load_model(FOLDER / "model")
    codes = model.networks.encode(model.standardiser.patches(expected["patches"]))
    _, novelty = model.classifier.score_patches(model.standardiser.patches(expected["patches"]))
    for name, found in {
        "probabilities": model.predict_patches(expected["patches"]),
        "strangeness": novelty,
        "embedded": model.networks.apply(model.networks.embedder, codes),
        "synthetic": model.synthesize("carcinoma", 1),
    }.items():
        np.testing.assert_allclose(found, expected[name], atol=1e-3, err_msg=name)
