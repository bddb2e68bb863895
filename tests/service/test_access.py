import pytest

from sfdi_dist.service.access import ForbiddenError, Roots


@pytest.mark.parametrize("link", ["samples", "samples/a", "set-aside", "set-aside/a", "set-aside/a/maps"])
def test_a_link_in_an_output_folder_leads_no_write_out_of_the_roots(tmp_path, link):
    out = tmp_path / "root/out"
    roots = Roots.of([str(out.parent)])
    (out / link).parent.mkdir(parents=True)
    roots.guard_output(str(out))
    (tmp_path / "elsewhere").mkdir()
    (out / link).symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ForbiddenError):
        roots.guard_output(str(out))
