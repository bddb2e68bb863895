"""Trouble that must cost no map, and must reach the user."""

import pytest

import sfdi_dist as sfdi
from sfdi_dist.commands.check import problems
from sfdi_dist.mapping import mapper
from sfdi_dist.runs.planning import inputs_digest
from sfdi_dist.runs.sample_files import map_sample
from sfdi_dist.settings import Settings
from sfdi_dist.study.loading import load_study


@pytest.mark.parametrize("table", ["wavelength,mua,musp\n600,0.02,1\n700,0.02,1\n", None], ids=["short", "absent"])
def test_a_bad_expected_table_is_found_by_check_and_costs_no_map(lab, table):
    if table:
        (lab.folder / "known.csv").write_text(table)
    study = load_study(lab.study({"expected": "known.csv"}))
    (problem,) = problems(study, Settings())
    assert "known.csv" in problem

    assert inputs_digest(study, {}, study.samples[0])  # or a watch would wait for the table
    outcome = map_sample(mapper.Mapper(Settings()), study, study.samples[0], str(lab.folder / "out"))
    assert "samples/a/mua.ome.tif" in outcome.files
    (warning,) = outcome.warnings
    assert "known.csv" in warning


def test_a_notebook_hears_the_warnings_about_its_maps(lab, monkeypatch):
    fit_of_absorbers = mapper.fit_of_absorbers
    monkeypatch.setattr(mapper, "fit_of_absorbers", lambda *given: (fit_of_absorbers(*given)[0], ["too few"]))
    with pytest.warns(UserWarning, match="too few"):
        sfdi.open_study(lab.study()).properties("a")
