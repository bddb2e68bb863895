import numpy as np

from sfdi_dist.acquisition.digests import content_digests


def test_a_scan_is_known_in_another_format_and_order_and_as_its_saved_cube(lab):
    for name, frames in (("other", lab.frames), ("phantom", lab.phantom)):
        np.save(lab.folder / f"{name}.npy", frames.transpose(3, 4, 2, 1, 0).astype(">f8"))
    axes = ["y", "x", "phase", "frequency", "wavelength"]
    assert lab.scan({"sample": "b", "images": "other.npy"}, {"images": "phantom.npy"}, axes=axes).digests & (
        lab.clean.digests
    )
    lab.save("cube.tif", lab.clean.cube)
    assert lab.scan({"images": None, "reflectance": "cube.tif"}).digests & lab.clean.digests


def test_another_scan_with_the_same_reference_is_another_scan(lab):
    lab.save("scan.tif", lab.frames[..., ::-1, :])
    assert not lab.scan().digests & lab.clean.digests


def test_blank_scans_do_not_collide():
    blank = np.zeros((2, 2, 256, 256), np.float32)
    assert content_digests(blank) == content_digests(blank + 0.5) == content_digests(blank * np.nan) == frozenset()
    one, other = blank.copy(), blank.copy()
    one[..., 0, 0] = other[..., 1, 1] = 0.5
    assert content_digests(one) and content_digests(one).isdisjoint(content_digests(other))
