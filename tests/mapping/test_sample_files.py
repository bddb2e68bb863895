"""What `map_sample` writes without a model."""

import csv
import json
from io import BytesIO

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from sfdi_dist import reflectance
from sfdi_dist.mapping import mapper as mapper_module
from sfdi_dist.mapping.mapper import Mapper
from sfdi_dist.mapping.named_maps import QUANTITIES, Quantity
from sfdi_dist.report import pictures
from sfdi_dist.runs.sample_files import is_ours, map_sample
from sfdi_dist.settings import resolve_settings
from sfdi_dist.study.loading import load_study
from tests.helpers import write_yaml

SHAPE = (40, 1100)  # wider than any picture on a page


def mapped(folder, *, labels=None, **options):
    """The folder of a sample whose left half reflects more than its right."""
    cube = np.empty((2, 2, *SHAPE), "f4")
    cube[...] = np.reshape([0.5, 0.15], (2, 1, 1))
    cube[:, 0, :, 550:] = 0.4
    tifffile.imwrite(folder / "cube.tif", cube, photometric="minisblack")
    fields = {
        "wavelengths_nm": [660, 850],
        "frequencies_per_mm": [0, 0.2],
        "pixel_size_mm": 0.1,
        "classes": ["adipose"],
        "samples": [{"sample": "a", "reflectance": "cube.tif", "labels": labels}],
    }
    study = load_study(str(write_yaml(folder / "study.yaml", fields)))
    outcome = map_sample(Mapper(resolve_settings({"maps": options})), study, study.samples[0], str(folder / "out"))
    written = folder / "out/samples/a"
    assert outcome.files == {f"samples/a/{path.name}": path.stat().st_size for path in written.iterdir()}
    assert all(is_ours(path.name) for path in written.iterdir())
    return written


def region_rows(folder, quantity):
    with (folder / "labelled_regions.csv").open(encoding="utf-8-sig") as file:
        return [row for row in csv.DictReader(file) if row["quantity"] == quantity]


def outline(box, **properties):
    return {"type": "Feature", "geometry": shapely.box(*box).__geo_interface__, "properties": properties}


@pytest.mark.parametrize("binned", [True, False])
def test_a_new_map_needs_only_its_computation_and_its_line_in_the_list(tmp_path, monkeypatch, request, binned):
    def with_depth(wavelengths_nm, musp, musp_sd):
        return {"depth": np.full(musp.shape[1:] if binned else SHAPE, 2.5, "f4")}

    monkeypatch.setattr(mapper_module, "scattering_maps", with_depth)
    assert not is_ours("depth.ome.tif")
    QUANTITIES.append(Quantity("depth", "Penetration depth", "mm", binned=binned))
    request.addfinalizer(QUANTITIES.pop)

    tifffile.imwrite(tmp_path / "labels.tif", np.ones(SHAPE, "u1"))
    folder = mapped(tmp_path, labels="labels.tif", bin=2)
    with tifffile.TiffFile(folder / "depth.ome.tif") as tiff:
        assert (tiff.asarray() == 2.5).all()
        assert f'PhysicalSizeX="{200.0 if binned else 100.0}"' in tiff.ome_metadata
    (row,) = region_rows(folder, "depth")
    assert (row["unit"], row["mean"], row["pixels"]) == ("mm", "2.5", str(20 * 550))
    assert "Penetration depth, median 2.5 mm" in (folder / "report.html").read_text(encoding="utf-8")


def test_the_photo_has_the_scans_size_however_the_maps_are_binned(tmp_path):
    folder = mapped(tmp_path, bin=4)
    photo = tifffile.imread(folder / "photo.ome.tif")
    assert (photo.shape, photo.dtype) == ((*SHAPE, 3), np.uint8)
    np.testing.assert_allclose(photo[:, :550], 187.5, atol=1)  # sRGB's value for 50% grey
    np.testing.assert_allclose(photo[:, 550:], 169.6, atol=1)  # and for 40%
    assert tifffile.imread(folder / "mua.ome.tif").shape == (2, 10, 275)


def test_each_map_carries_its_unit(tmp_path):
    folder = mapped(tmp_path)
    for name, unit in {"mua": "mm⁻¹", "musp": "mm⁻¹", "scatter_amplitude": "mm⁻¹", "hbo2": "µM"}.items():
        with tifffile.TiffFile(folder / f"{name}.ome.tif") as tiff:
            annotation = tifffile.xml2dict(tiff.ome_metadata)["OME"]["StructuredAnnotations"]["MapAnnotation"]
        assert annotation["Value"]["M"] == {"K": "unit", "value": unit}


def test_a_thumbnail_has_its_caption_written_on_it():
    plain = Image.new("RGB", (1000, 1000), (90, 90, 90))
    drawn = np.asarray(Image.open(BytesIO(pictures.thumbnail(plain, None, None, None, []))))
    lettered_rows = np.flatnonzero((drawn > 200).any(axis=(1, 2)))
    assert drawn.shape == (640, 640, 3)
    assert lettered_rows.size > 10 and lettered_rows.max() < 40


@pytest.mark.parametrize("side", [1, 3])
def test_named_regions_without_a_class_get_rows(tmp_path, side):
    features = [
        outline((30, 6, 60, 18), classification={"name": "adipose"}),
        outline((45, 6, 90, 12), name="left"),
        outline((1080, 30, 1100, 40), name="=right"),
    ]
    (tmp_path / "drawn.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    folder = mapped(tmp_path, labels="drawn.geojson", bin=side)

    rows = {row["region"]: row for row in region_rows(folder, "mua") if row["wavelength_nm"] == "660"}
    assert {name: row["class"] for name, row in rows.items()} == {"1": "adipose", "left": "", "'=right": ""}
    assert int(rows["left"]["pixels"]) == 45 * 6 // side**2
    assert int(rows["'=right"]["pixels"]) == (20 // side) * (10 // side)
    mua = tifffile.imread(folder / "mua.ome.tif")[0]
    assert float(rows["left"]["mean"]) == pytest.approx(mua[0, 0], rel=1e-4)
    assert float(rows["'=right"]["mean"]) == pytest.approx(mua[-1, -1], rel=5e-4)


def test_the_page_gives_the_share_of_pixels_where_two_media_fit_alike(tmp_path):
    fx = [0, 0.15, 0.61, 1.37]
    cube = np.empty((1, 4, 16, 16), "f4")
    cube[..., :8, :] = np.reshape(reflectance(fx, mua=0.6, musp=0.8, gamma=1.1), (4, 1, 1))
    cube[..., 8:, :] = np.reshape(reflectance(fx, mua=0.02, musp=1.5, gamma=1.7), (4, 1, 1))
    tifffile.imwrite(tmp_path / "cube.tif", cube, photometric="minisblack")
    fields = {
        "wavelengths_nm": [660],
        "frequencies_per_mm": fx,
        "samples": [{"sample": "a", "reflectance": "cube.tif"}],
    }
    study = load_study(str(write_yaml(tmp_path / "study.yaml", fields)))
    map_sample(Mapper(resolve_settings()), study, study.samples[0], str(tmp_path))
    assert "two media fit alike 50.0%" in (tmp_path / "samples/a/report.html").read_text(encoding="utf-8")
