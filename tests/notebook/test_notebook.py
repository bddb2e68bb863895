import subprocess
import sys
from io import BytesIO

import numpy as np
import pytest
import tifffile
import xarray as xr
from matplotlib.figure import Figure

import sfdi_dist as sfdi
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.models.labelled_cube import in_order_of
from sfdi_dist.report.colour import MALIGNANT
from sfdi_dist.runs.sample_files import map_sample
from sfdi_dist.settings import resolve_settings
from sfdi_dist.storage import files
from sfdi_dist.storage.images import write_ome_tiff
from sfdi_dist.study.loading import load_study
from tests.helpers import ROOT


def assert_same_but_for_rounding(stored, in_memory):
    xr.testing.assert_allclose(stored, in_memory, rtol=5e-4)
    xr.testing.assert_identical(stored.copy(data={name: in_memory[name].data for name in stored}), in_memory)


def mapped(study_path, out, **maps):
    study = load_study(study_path)
    map_sample(Mapper(resolve_settings({"maps": maps})), study, study.samples[0], str(out))
    return f"{out}/samples/a"


def test_a_scan_has_coordinates_units_and_labels(lab):
    labels = np.zeros((96, 120), np.uint8)
    labels[10:20, 30:50] = 5
    lab.save("labels.tif", labels)
    study = sfdi.open_study(lab.study({"labels": "labels.tif"}))
    scan = study.scan("a")
    assert study.samples == ["a"]
    np.testing.assert_array_equal(scan.reflectance.sel(wavelength=700, frequency=0.2), lab.clean.cube[1, 2])
    assert scan.quality.dims == ("wavelength", "y", "x")
    assert (scan.labels.sel(y=slice(2.5, 5), x=slice(7.5, 12.5)) == 5).sum() == 200
    assert scan.labels.attrs["class_names"][5] == "carcinoma"
    units = {name: variable.attrs["units"] for name, variable in scan.variables.items()}
    assert units.items() >= {"x": "mm", "wavelength": "nm", "frequency": "mm⁻¹", "reflectance": "1"}.items()
    for name in ("b", 7):
        with pytest.raises(sfdi.SfdiError, match="'a'"):
            study.scan(name)


@pytest.mark.parametrize("changes", [{}, {"use": {"wavelengths_nm": [700]}}, {"pixel_size_mm": None}])
def test_maps_from_files_are_those_in_memory(lab, tmp_path, changes):
    path = lab.study(**changes)
    stored = sfdi.open_maps(mapped(path, tmp_path, save_reflectance=True))
    study = sfdi.open_study(path)
    assert stored.mua.dims == ("wavelength", "y", "x")
    assert stored.mua.attrs["units"] == "mm⁻¹"
    xr.testing.assert_identical(stored.reflectance, study.scan("a").reflectance)
    assert_same_but_for_rounding(stored.drop_vars(["reflectance", "frequency"]), study.properties("a"))


@pytest.mark.parametrize("pixel_size_mm", [0.2437, None])
def test_binned_maps_line_up_with_the_scan(lab, tmp_path, pixel_size_mm):
    path = lab.study(pixel_size_mm=pixel_size_mm)
    folder = mapped(path, tmp_path, bin=7, uncertainty=True)
    maps = sfdi.open_maps(folder)
    assert (maps.mua + sfdi.open_study(path).scan("a").labels).shape == (2, 96, 120)
    np.testing.assert_array_equal(maps.mua[:, 6:91:7, :119:7], tifffile.imread(f"{folder}/mua.ome.tif"))
    assert maps.mua[:, 91:].isnull().all() and (maps.quality[:, 91:] != 0).all()
    assert maps.musp_sd.attrs["units"] == "mm⁻¹" and maps.musp_sd.attrs["bin"] == 7


@pytest.fixture
def released(tmp_path):
    """Margin maps at one wavelength, as version 0.1.0 wrote them: no photo, no units and no frequencies."""
    folder = tmp_path / "007"
    classes = np.repeat(np.uint8([0, 1, 2, 255]), 12).reshape(6, 8)
    for name, values, channels in (
        ("mua", np.linspace(0.01, 0.02, 48, dtype=np.float32).reshape(1, 6, 8), ["660 nm"]),
        ("reflectance", np.ones((1, 2, 6, 8), np.float32), ["660 nm"]),
        ("quality", np.repeat(np.uint8([0, 1, 72]), 16).reshape(1, 6, 8), ["660 nm"]),
        ("probabilities", np.full((2, 6, 8), 0.5, np.float32), ["fat", "$tumour^$"]),
        ("classes", classes, ["class"]),
    ):
        write_ome_tiff(f"{folder}/{name}.ome.tif", values, channels=channels, pixel_size_mm=1.5, note="Simulated")
    files.write_json(f"{folder}/margins.json", {"format_version": 1, "status": "positive"})
    return folder


def test_a_released_folder_opens_and_so_does_a_users_absorber(released):
    amounts = np.ones((6, 8), np.float32)
    write_ome_tiff(f"{released}/absorber_icg.ome.tif", amounts, channels=["ICG"], pixel_size_mm=1.5, unit="µM")
    (released / "my own.ome.tif").write_text("not ours")
    maps = sfdi.open_maps(released)
    assert maps.attrs == {"sample": "007", "status": "positive"}
    assert maps.reflectance.shape == (1, 2, 6, 8)
    assert maps.probabilities.sel({"class": "fat"}).dims == ("y", "x")
    assert maps.mua.attrs["units"] == "mm⁻¹"
    assert maps.absorber_icg.attrs["units"] == "µM"


def test_classes_go_by_their_plain_names_and_the_malignant_one_is_vermilion(released):
    files.write_json(f"{released}/margins.json", {"classes": ["a", "b"], "malignant_classes": ["b"]})
    maps = sfdi.open_maps(released)
    assert maps["class"].values.tolist() == ["a", "b"]
    assert drawn(maps.classes).cmap(2, bytes=True)[:3] == MALIGNANT


def test_a_wrong_folder_and_a_damaged_map_are_named(released):
    with pytest.raises(sfdi.SfdiError, match="OUT/samples/NAME"):
        sfdi.open_maps(released.parent)
    write_ome_tiff(f"{released}/sto2.ome.tif", np.ones((5, 8), np.float32), channels=["s"], pixel_size_mm=1.5)
    with pytest.raises(sfdi.SfdiError, match="not of one scan"):
        sfdi.open_maps(released)
    (released / "mua.ome.tif").write_bytes((released / "mua.ome.tif").read_bytes()[:300])
    with pytest.raises(sfdi.SfdiError, match=r"mua\.ome\.tif is damaged"):
        sfdi.open_maps(released)


def test_a_study_and_its_maps_open_from_s3(lab, moto):
    path = lab.study()
    for name in ("study.yaml", "scan.tif", "phantom.tif", "phantom.csv"):
        moto.pipe_file(f"lab/notebook/{name}", (lab.folder / name).read_bytes())
    remote = "s3://lab/notebook/study.yaml"
    xr.testing.assert_identical(sfdi.open_study(remote).scan("a"), sfdi.open_study(path).scan("a"))
    maps = sfdi.open_maps(mapped(remote, "s3://lab/notebook/out"))
    assert_same_but_for_rounding(maps, sfdi.open_study(path).properties("a"))


def drawn(values, **style):
    image = sfdi.draw_map(values, Figure().add_subplot(), **style)
    for kind in ("pdf", "svg"):
        image.figure.savefig(BytesIO(), format=kind)
    return image


def test_a_figure_is_to_scale_and_says_what_it_shows(released):
    image = drawn(sfdi.open_maps(released).mua.isel(x=slice(2, None, 2)), vmin=0)
    assert image.get_extent() == [2.25, 11.25, 9, 0]
    (bar,) = image.axes.artists
    assert bar.txt_label.get_text() == "2 mm"
    assert bar.size_bar.get_children()[0].get_width() == 2
    assert image.axes.get_title() == "μa, 660 nm"
    assert image.axes.get_xlabel() == "Simulated"
    assert image.colorbar.ax.get_ylabel() == "mm⁻¹"
    assert image.get_clim()[0] == 0


def test_classes_and_flags_are_named_on_the_colour_bar(released):
    maps = sfdi.open_maps(released)
    for values, names in (
        (maps.classes, ["backdrop", "fat", "$tumour^$", "no call"]),
        (maps.quality, ["good", "saturated", "poor fit, ambiguous"]),
    ):
        image = drawn(values)
        assert [label.get_text() for label in image.colorbar.ax.get_yticklabels()] == names
        assert (np.diff(image.get_array().ravel()) >= 0).all() and image.get_array().max() == len(names) - 1
    assert drawn(maps.probabilities[1]).get_clim() == (0, 1)
    with pytest.raises(sfdi.SfdiError, match="each class"):
        drawn(maps.probabilities)


def test_every_map_can_be_drawn(lab):
    study = sfdi.open_study(lab.study(pixel_size_mm=None, classes=[]))
    maps = study.properties("a").isel(wavelength=0)
    for values in (*maps.data_vars.values(), maps.mua * np.nan, study.scan("a").labels):
        image = sfdi.draw_map(values, Figure().add_subplot())
        assert image.axes.artists[0].txt_label.get_text() == "20 pixels"
        assert (image.colorbar is None) == (values.name == "photo")


def test_a_cube_is_read_by_the_names_of_its_axes(lab):
    study = sfdi.open_study(lab.study())
    instrument = study.description.instrument()
    cube = study.scan("a").reflectance
    shuffled = cube.isel(wavelength=[1, 0], frequency=[2, 0, 3, 1]).transpose("x", "frequency", "y", "wavelength")
    np.testing.assert_array_equal(in_order_of(instrument, shuffled), lab.clean.cube)
    narrower = instrument.model_copy(update={"wavelengths_nm": (700,), "frequencies_per_mm": (0.2, 0)})
    np.testing.assert_array_equal(in_order_of(narrower, shuffled), lab.clean.cube[1:, [2, 0]])
    for wrong, cause in (
        (cube.assign_coords(wavelength=[550, 850]), "wavelengths_nm"),
        (cube.sel(wavelength=550), "wavelengths_nm"),
        (cube.isel(x=slice(None, None, 2)), "pixel_size_mm"),
        (cube.rename(x="column"), "dimensions"),
        (study.scan("a"), "scan.reflectance"),
    ):
        with pytest.raises(sfdi.SfdiError, match=cause):
            in_order_of(instrument, wrong)


def test_a_model_takes_a_labelled_cube():
    model = sfdi.load_model(ROOT / "tests/storage/format-1/model")
    cube = np.random.default_rng(0).uniform(0.1, 0.5, (1, 2, 40, 48)).astype(np.float32)
    labelled = xr.DataArray(cube, {"wavelength": [660], "frequency": [0, 0.2]}, ("wavelength", "frequency", "y", "x"))
    np.testing.assert_array_equal(model.predict(labelled.transpose("x", "y", ...)), model.predict(cube))


def test_importing_stays_light():
    script = """
import sys, sfdi_dist
assert not {"numpy", "xarray", "matplotlib"} & set(sys.modules)
import sfdi_dist.commands.properties
assert not {"xarray", "watchfiles", "pandas"} & set(sys.modules)
sfdi_dist.open_maps, sfdi_dist.open_study, sfdi_dist.draw_map
assert not {"tensorflow", "ray", "matplotlib.pyplot"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
