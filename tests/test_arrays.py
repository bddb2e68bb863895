import numpy as np
import pytest

from sfdi_dist.arrays import masked_to_nan
from sfdi_dist.errors import SfdiError


def test_masks_become_nan_however_deep_in_lists():
    row = np.ma.array([1, 2], mask=[False, True], dtype=np.uint16)
    assert masked_to_nan(row).dtype == np.float32
    np.testing.assert_array_equal(masked_to_nan([[row, [3, 4]]]), [[[1, np.nan], [3, 4]]])
    assert np.isnan(masked_to_nan(np.ma.masked))
    assert row.data[1] == 2


def test_a_plain_array_is_not_copied():
    frames = np.ones(3, np.uint16)
    assert masked_to_nan(frames) is frames


@pytest.mark.parametrize("values", [[[1, 2], [3]], "text", [1j], None])
def test_what_is_no_array_of_real_numbers_is_refused(values):
    with pytest.raises(SfdiError, match="The cube must"):
        masked_to_nan(values, "The cube")
