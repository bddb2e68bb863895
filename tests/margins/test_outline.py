import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import sfdi_dist as sfdi
from sfdi_dist.margins.outline import find_specimen
from sfdi_dist.margins.rule import MarginRule
from sfdi_dist.margins.status import measure_margins
from sfdi_dist.optics.quality import Quality
from sfdi_dist.simulation.cohort import Cohort
from tests.helpers import SHARED, needs_shared

Y, X = np.indices((200, 240))
WAVELENGTHS, FX = (550, 700), (0, 0.2)


def disc(y, x, radius):
    return np.hypot(Y - y, X - x) <= radius


SPECIMEN, AT_THE_RIM, EVERYWHERE = disc(100, 120, 80), disc(100, 190, 20) & disc(100, 120, 80), Y >= 0
TISSUE = sfdi.reflectance(FX, mua=[0.15, 0.01], musp=[1.6, 1.2]).T
PALE_TISSUE = sfdi.reflectance(FX, mua=[0.05, 0.004], musp=[3.5, 2.8]).T
DARK_TISSUE = np.array([[0.03, 0.03], [0.07, 0.05]])
BLACK, PAPER, GAUZE = 0.02, np.array([0.85, 0.7]), np.array([0.68, 0.25])


def scene(*layers):
    cube = np.zeros((2, 2, *Y.shape), np.float32)
    for where, reflectance in layers:
        cube[..., where] = np.broadcast_to(reflectance, (2, 2))[..., None]
    return cube * np.random.default_rng(0).normal(1, 0.02, cube.shape).astype(np.float32)


def found(cube, flags=0, wavelengths=WAVELENGTHS, pixel_size_mm=0.125):
    flags = np.broadcast_to(np.uint8(flags), cube.shape[-2:])
    return find_specimen(cube, flags, wavelengths_nm=wavelengths, frequencies_per_mm=FX, pixel_size_mm=pixel_size_mm)


def assert_is(mask, truth):
    assert not (ndimage.binary_erosion(truth) & ~mask).any()
    assert np.count_nonzero(mask != truth) <= 0.002 * truth.sum()


@pytest.mark.parametrize("backdrop", [0, BLACK, 0.07, PAPER, GAUZE])
def test_the_outline_keeps_holes_and_drops_specks(backdrop):
    lit = SPECIMEN & ~disc(100, 120, 15) | disc(10, 10, 2)
    np.testing.assert_array_equal(found(scene((EVERYWHERE, backdrop), (lit, TISSUE))), SPECIMEN)


@pytest.mark.parametrize("backdrop", [BLACK, PAPER, GAUZE])
@pytest.mark.parametrize(
    "cover",
    [np.nan, [[0.02, 0.02], [np.nan, np.nan]], 0.008, 0.04, [[0.02, 0.02], [0.06, 0.05]], DARK_TISSUE, PALE_TISSUE],
    ids=["NaN", "NaN in red", "black ink", "grey ink", "red ink", "dark tissue", "pale tissue"],
)
def test_what_covers_the_rim_is_part_of_the_specimen(backdrop, cover):
    assert_is(found(scene((EVERYWHERE, backdrop), (SPECIMEN, TISSUE), (AT_THE_RIM, cover))), SPECIMEN)


def test_nans_at_the_rim_of_a_saved_cube_rule_out_clear(lab):
    cube, tissue = lab.clean.cube.copy(), lab.specimen.classes > 0
    cube[..., tissue & (np.arange(120) > 90)] = np.nan
    lab.save("cube.tif", cube)
    scan = lab.scan({"images": None, "reflectance": "cube.tif"})
    specimen = find_specimen(
        scan.cube, scan.flags, wavelengths_nm=WAVELENGTHS, frequencies_per_mm=(0, 0.1, 0.2, 0.3), pixel_size_mm=0.25
    )
    assert specimen[tissue].all() and scan.unknown()[tissue & (np.arange(120) > 90)].all()
    rule = MarginRule(threshold=0.5, margin_mm=2, smallest_region_mm2=1)
    margins = measure_margins(
        np.zeros(tissue.shape), scan.unusable(), specimen, rule, pixel_size_mm=0.25, view="surface"
    )
    assert margins.status == "indeterminate"


def test_the_blur_of_the_specimens_edge_is_no_ink():
    cube = ndimage.gaussian_filter(scene((EVERYWHERE, BLACK), (SPECIMEN, TISSUE)), (0, 0, 1, 1))
    assert np.count_nonzero(found(cube) & (cube[1, 0] < 0.1)) < 10


def test_what_is_hidden_beside_the_specimen_may_be_tissue():
    flags = ((X > 190) | disc(10, 10, 8)) * Quality.NO_REFERENCE
    np.testing.assert_array_equal(found(scene((EVERYWHERE, BLACK), (SPECIMEN, TISSUE)), flags), SPECIMEN | (X > 190))


@pytest.mark.parametrize("other", [TISSUE, PALE_TISSUE, DARK_TISSUE])
@pytest.mark.parametrize("channels", [slice(0, 2), slice(1, 2)], ids=["green and red", "red alone"])
def test_a_frame_that_is_all_tissue_stays_so(other, channels):
    assert found(scene((EVERYWHERE, TISSUE), (X < 100, other))[channels], wavelengths=WAVELENGTHS[channels]).all()
    pale_all_round = scene((EVERYWHERE, PALE_TISSUE), (SPECIMEN, other))
    assert found(pale_all_round[channels], wavelengths=WAVELENGTHS[channels]).all()


def test_a_frame_that_is_all_white_is_not_declared_empty():
    assert found(scene((EVERYWHERE, PAPER))).all()


@pytest.mark.parametrize("sheet", [(abs(Y - 100) < 92) & (abs(X - 120) < 105), X > 20])
def test_a_white_sheet_on_a_black_table(sheet):
    cube = ndimage.gaussian_filter(scene((EVERYWHERE, BLACK), (sheet, PAPER)), (0, 0, 1, 1))
    cube[..., SPECIMEN] = TISSUE[..., None]
    assert_is(found(cube), SPECIMEN)


@pytest.mark.parametrize("backdrop", ["black", "paper", "gauze"])
@pytest.mark.parametrize(
    "condition",
    [{}, {"objects": ("ink",) * 8}, {"blood_film_um": 15}, {"dome_mm": 8, "spread": True}],
    ids=["clean", "inked", "bloody", "domed"],
)
def test_simulated_specimens_as_they_arrive(backdrop, condition):
    cohort = Cohort(shape=(160, 160), seed=5, backdrop=backdrop, **condition)
    case, instrument = cohort.case(0), cohort.instrument
    truth = case.specimen.classes > 0
    specimen = find_specimen(
        cohort.reflectance(case),
        np.zeros(truth.shape, np.uint8),
        wavelengths_nm=instrument.wavelengths_nm,
        frequencies_per_mm=instrument.frequencies_per_mm,
        pixel_size_mm=instrument.pixel_size_mm,
    )
    assert np.mean(~specimen[truth]) < 0.002
    extra = specimen & ~truth
    if "blood_film_um" in condition and backdrop != "black":
        extra &= case.specimen.blood_film_um < 1  # a stain on white may be tissue or ink, and is kept
    assert extra.sum() < 0.02 * truth.sum()


def snapshot(name):
    """Reflectance at 0 and 0.2 mm⁻¹ from one real frame: its local mean, and the amplitude of its stripes."""

    def level_and_amplitude(frame):
        window = (1.5, 10)
        level = ndimage.gaussian_filter(frame.astype(float), window)
        shifted = (frame - level) * np.exp(-2j * np.pi * 0.2 * 0.282 * np.arange(frame.shape[1]))
        return np.stack([level, np.abs(ndimage.gaussian_filter(shifted, window))])

    folder = SHARED / "snapshots_660nm"
    sample = level_and_amplitude(np.asarray(Image.open(folder / f"frames/{name}.png")))
    reference = level_and_amplitude(tifffile.imread(folder / "reference.tif"))
    return (sample / reference * np.array([0.5, 0.25])[:, None, None]).astype(np.float32)[None]


# The boxes are model-labelled, from pictures of the frames.
@needs_shared
@pytest.mark.parametrize(
    ("name", "tissue", "backdrop"),
    [
        ("foot7-2", np.s_[:, :180], np.s_[:60, 245:]),
        ("foot7-5", np.s_[:, :], np.s_[:0]),
        ("hand7-3", np.s_[100:, :], np.s_[10:50, 30:220]),
        ("hand7-4", np.s_[100:135, 50:], np.s_[170:235, 30:]),
        ("oesophagus7-4", np.s_[:130, 170:], np.s_[:, 20:80]),
        ("oesophagus7-5", np.s_[:85, :], np.s_[160:, 20:230]),
        ("pig1-2", np.s_[:, 50:], np.s_[:0]),  # at 660 nm alone, its gauze cannot be told from pale tissue
        ("pig2-4", np.s_[40:130, :], np.s_[:0]),
    ],
)
def test_real_specimens_on_black_and_on_white(name, tissue, backdrop):
    specimen = found(snapshot(name), wavelengths=(660,), pixel_size_mm=0.282)
    assert specimen[tissue].all()
    assert not specimen[backdrop].any()


def test_the_outer_part_of_a_blood_stain_on_gauze_is_backdrop_and_no_tissue_is_lost():
    weave = 1 + 0.15 * np.cos(2 * np.pi * X / 9) + 0.15 * np.cos(2 * np.pi * Y / 9)
    specimen = disc(100, 120, 60)
    stain = disc(100, 120, 85) & ~specimen
    cube = scene((EVERYWHERE, GAUZE), (stain, [[0.2], [1]] * GAUZE), (specimen, TISSUE))
    cube[..., ~specimen] *= weave[~specimen]
    mask = found(cube)
    assert mask[specimen].all()
    assert not mask[~disc(100, 120, 72)].any()
