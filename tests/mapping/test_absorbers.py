"""From a user's `extinction` table to the absorbers' files. The spectra other than haemoglobin's are made up."""

import csv

import numpy as np
import pytest
import tifffile

import sfdi_dist as sfdi
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.optics.absorbers import unmixing
from sfdi_dist.optics.spectra import HAEMOGLOBIN, haemoglobin_absorption
from sfdi_dist.runs.sample_files import is_ours, map_sample
from sfdi_dist.settings import resolve_settings
from sfdi_dist.study.extinction import read_absorbers
from sfdi_dist.study.loading import load_study
from tests.helpers import write_yaml

NM = np.array([660, 690, 730, 760, 800, 850, 930, 970])
OXY, DEOXY = (np.interp(NM, HAEMOGLOBIN[:, 0], HAEMOGLOBIN[:, column]) for column in (1, 2))
WATER = np.array([0.004, 0.005, 0.02, 0.026, 0.02, 0.04, 0.15, 0.45])  # cm⁻¹
FAT = np.array([0.005, 0.004, 0.005, 0.013, 0.004, 0.006, 0.13, 0.012])
BLOOD = {"HbO2": OXY, "Hb": DEOXY}
MUA = haemoglobin_absorption(NM) @ [30, 10] + 0.6 * WATER / 10 + 0.3 * FAT / 10


def saved(folder, columns, separator=","):
    lines = [["wavelength (nm)", *columns], *zip(NM, *columns.values(), strict=True)]
    (folder / "e.csv").write_text("\n".join(separator.join(map(str, line)) for line in lines), encoding="utf-8")
    return str(folder / "e.csv")


def mapped(folder, columns, noise=0.0, **options):
    rd = sfdi.reflectance([0, 0.2], mua=MUA[:, None, None] * np.ones((40, 40)), musp=1.2).swapaxes(0, 1)
    rd = rd + np.random.default_rng(0).normal(0, noise, rd.shape)
    tifffile.imwrite(folder / "cube.tif", rd.astype("f4"), photometric="minisblack")
    tifffile.imwrite(folder / "labels.tif", np.ones((40, 40), "u1"))
    fields = {
        "wavelengths_nm": NM.tolist(),
        "frequencies_per_mm": [0, 0.2],
        "extinction": saved(folder, columns),
        "classes": ["skin"],
        "samples": [{"sample": "a", "reflectance": "cube.tif", "labels": "labels.tif"}],
    }
    study = load_study(str(write_yaml(folder / "study.yaml", fields)))
    outcome = map_sample(Mapper(resolve_settings({"maps": options})), study, study.samples[0], str(folder / "out"))
    written = folder / "out/samples/a"
    assert all(is_ours(path.name) for path in written.iterdir())
    maps = {path.name.removesuffix(".ome.tif"): tifffile.imread(path) for path in written.glob("*.ome.tif")}
    return maps, outcome.warnings


def test_water_and_fat_are_fitted_with_their_deviations_and_reach_the_table(tmp_path):
    columns = BLOOD | {"Water (1/cm)": WATER, "lipid [mm^-1]": FAT / 10}
    maps, warnings = mapped(tmp_path, columns, noise=0.002, uncertainty=True)
    assert warnings == []
    for name, amount in {"hbo2": 30, "hb": 10, "sto2": 0.75, "absorber_water": 0.6, "absorber_lipid": 0.3}.items():
        assert maps[name].mean() == pytest.approx(amount, rel=0.02)
        assert np.median(maps[f"{name}_sd"]) == pytest.approx(maps[name].std(), rel=0.25)
    assert maps["mua_sd"].shape == maps["musp_sd"].shape == maps["mua"].shape
    with (tmp_path / "out/samples/a/labelled_regions.csv").open(encoding="utf-8-sig") as file:
        (row,) = [row for row in csv.DictReader(file) if row["quantity"] == "absorber_water"]
    assert float(row["mean_low"]) < float(row["mean"]) < float(row["mean_high"])
    assert float(row["median"]) == pytest.approx(0.6, rel=0.02)
    assert row["pixels_left_out"] == "0"
    assert "phantom" in row["interval_leaves_out"]


def test_an_absorber_that_cannot_be_separated_or_seen_is_left_out_with_a_message(tmp_path):
    others = {"water (1/cm)": WATER, "heavy water (1/cm)": 1.1 * WATER, "glass (1/cm)": FAT / 1000, "index": NM * 0}
    maps, warnings = mapped(tmp_path, BLOOD | others)
    assert {name for name in maps if name.startswith("absorber_")} == {"absorber_water"}
    assert "e.csv: the column 'index' has no unit" in warnings[0]
    assert "cannot tell heavy water, glass from" in warnings[1]


def test_users_names_stay_text_and_make_safe_files(tmp_path):
    maps, _ = mapped(tmp_path, BLOOD | {"../<b>=Wasser_sd (1/cm)": WATER, "β-脂 (cm⁻¹)": FAT})
    assert {name for name in maps if name.startswith("absorber_")} == {"absorber_b-wasser-sd", "absorber_β-脂"}
    assert "<b>=" not in (tmp_path / "out/samples/a/report.html").read_text(encoding="utf-8")
    assert not any(
        map(is_ours, ["absorber_.ome.tif", "absorber_my_notes.ome.tif", "water.ome.tif", "photo_sd.ome.tif"])
    )


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize(
    ("header", "mua", "unit"),
    [
        ("dye (1/cm)", 0.1, ""),
        ("dye_1/mm", 1, ""),
        ("dye (m⁻¹)", 0.001, ""),
        ("dye (cm⁻¹/M)", 2.302585e-7, "µM"),
        ("dye [mM-1cm-1]", 2.302585e-4, "µM"),
        ("dye (1/(mm·µM))", 2.302585, "µM"),
        ("dye (cm-1/(mg/mL))", 0.2302585, "mg/mL"),
    ],
)
def test_units(tmp_path, separator, header, mua, unit):
    (dye,), notes = read_absorbers(saved(tmp_path, {header: np.ones(8)}, separator))
    assert (dye.name, dye.unit, dye.mua[0]) == ("absorber_dye", unit, pytest.approx(mua))
    assert "no blood" in notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "nm;Hb;HbO2\n700;1794;290\n550;53412;43016\n",
        "550 43016 53412\n700 290 1794\n",
        "Prahl's, 1998\nlambda,oxy,deoxy,source\nnm,cm-1/M,cm-1/M,\n550,43016,53412,a\n700,290,1794,b\n",
        "nm,hbo2 (cm-1/mM),hb (1/cm/M)\n550,43.016,53412\n700,0.29,1794\n",
    ],
)
def test_a_table_of_haemoglobin_gives_what_the_built_in_one_does(tmp_path, text):
    (tmp_path / "e.csv").write_text(text)
    absorbers, notes = read_absorbers(str(tmp_path / "e.csv"))
    assert notes == []
    np.testing.assert_allclose(unmixing([550, 700], absorbers).matrix, unmixing([550, 700]).matrix, rtol=1e-6)


def test_units_may_stand_in_a_row_of_their_own(tmp_path):
    (tmp_path / "e.csv").write_text("nm;hbo2;hb;water\n;;;1/cm\n700;290;1794;0,006\n970;1162;429;0,45\n")
    absorbers, _ = read_absorbers(str(tmp_path / "e.csv"))
    np.testing.assert_allclose(absorbers[2].mua, [0.0006, 0.045])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (BLOOD | {"water (AU)": WATER}, "unknown unit 'au' for 'water'"),
        (BLOOD | {"water (10^-3 cm-1)": WATER}, "unknown unit"),
        (BLOOD | {"water (1/cm)": WATER, "WATER! (1/mm)": WATER}, "named alike"),
        (BLOOD | {"water (1/cm)": -WATER}, "negative"),
        ({"hbo2 (1/cm)": OXY, "hb": DEOXY}, "molar extinction"),
        ({"hbo2": OXY, "water (1/cm)": WATER}, "no column 'hb'"),
        ({"water": WATER}, "no absorber has a unit"),
    ],
)
def test_a_table_that_cannot_be_understood_is_refused(tmp_path, columns, cause):
    with pytest.raises(sfdi.SfdiError, match=cause):
        read_absorbers(saved(tmp_path, columns))
