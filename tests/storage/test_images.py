import numpy as np
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sfdi_dist.storage.images import rounded, write_ome_tiff

SIZES = st.floats(2.0**-60, 2.0**60, width=32)


@given(arrays(np.float32, 20, elements=SIZES | SIZES.map(lambda size: -size) | st.sampled_from([0, np.nan, np.inf])))
def test_rounding_changes_no_value_by_more_than_a_twentieth_of_a_percent(values):
    np.testing.assert_allclose(rounded(values, "relative"), values, rtol=5e-4)


@given(arrays(np.float32, 20, elements=st.floats(0, 1, width=32) | st.just(np.nan)))
def test_a_fraction_stays_one(values):
    found = rounded(values, "fraction")
    np.testing.assert_allclose(found, values, atol=4e-5, rtol=0)
    assert not ((found < 0) | (found > 1)).any()


def test_any_nan_stays_unknown():
    assert np.isnan(rounded(np.uint32([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001]).view(np.float32), "relative")).all()


def test_a_map_is_small_and_uses_only_what_bio_formats_reads(tmp_path):
    values = np.random.default_rng(0).lognormal(0, 0.2, (2, 300, 400)).astype(np.float32)
    path = tmp_path / "a.ome.tif"
    write_ome_tiff(str(path), values, channels=["a", "b"], pixel_size_mm=0.1, rounding="relative")
    assert path.stat().st_size < 0.55 * values.nbytes
    with tifffile.TiffFile(path) as tiff:
        assert {(page.compression.name, int(page.predictor)) for page in tiff.pages} == {("ADOBE_DEFLATE", 1)}
        np.testing.assert_allclose(tiff.asarray(), values, rtol=5e-4)
    write_ome_tiff(str(path), values, channels=["a", "b"], pixel_size_mm=0.1)
    np.testing.assert_array_equal(tifffile.imread(path), values)
