import importlib.util
import shutil
from itertools import count
from pathlib import Path

import pytest

from sfdi_dist import source_digest

FILES = {
    "__init__.py": "",
    "top.py": (
        '"""About."""\nfrom typing import TYPE_CHECKING\nfrom sfdi_dist.inner import middle\n'
        "if TYPE_CHECKING:\n    from sfdi_dist.apart import C\n"
        "raise RuntimeError('never imported')\n"
    ),
    "inner/__init__.py": "",
    "inner/middle.py": "def f():\n    '''Why.'''\n    from sfdi_dist.bottom import LIMIT\n    return LIMIT + 0\n",
    "bottom.py": "import sfdi_dist.top\nLIMIT = 1  # how\n",
    "apart.py": "C = 1\n",
}


@pytest.fixture
def digest_after(tmp_path):
    """The digest of `top` in a fresh copy of a small package, after replacing some text in one file."""
    copies = count()

    def digest(file=None, old="", new=""):
        folder = tmp_path / str(next(copies)) / "sfdi_dist"
        (folder / "inner").mkdir(parents=True)
        for name, text in FILES.items():
            assert name != file or old in text
            (folder / name).write_text(text.replace(old, new) if name == file else text)
        spec = importlib.util.spec_from_file_location("copy", shutil.copy(source_digest.__file__, folder))
        copy = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(copy)
        return copy.source_digest("sfdi_dist.top")

    return digest


@pytest.mark.parametrize(
    "edit", [("top.py", "never", "not"), ("inner/middle.py", "+ 0", "+ False"), ("bottom.py", "= 1", "= 1.0")]
)
def test_the_digest_follows_code_through_imports(digest_after, edit):
    assert digest_after(*edit) != digest_after()


@pytest.mark.parametrize(
    "edit",
    [
        (),
        ("top.py", "About", "More"),
        ("inner/middle.py", "'''Why.'''", ""),
        ("bottom.py", "# how", "\n\n"),
        ("apart.py", "1", "2"),
    ],
)
def test_the_digest_ignores_the_folder_prose_and_other_modules(digest_after, edit):
    assert digest_after(*edit) == digest_after()


def test_a_second_process_parses_nothing_and_a_damaged_cache_does_no_harm(digest_after, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    first = digest_after()
    with monkeypatch.context() as patch:
        patch.setattr("ast.parse", None)
        second = digest_after()
    assert second == first

    (kept,) = (tmp_path / "cache/source-digests").iterdir()
    for damaged in (first[:10].encode(), b"\0" * 64, b"\xff" * 64):
        kept.write_bytes(damaged)
        assert digest_after() == first


def test_a_misspelt_module_is_refused():
    with pytest.raises(ModuleNotFoundError):
        source_digest.source_digest("sfdi_dist.optics.fits")


def test_every_module_of_ours_can_be_digested():
    root = Path(source_digest.__file__).parents[1]
    files = (root / "sfdi_dist").rglob("*.py")
    modules = [".".join(path.relative_to(root).with_suffix("").parts) for path in files]
    assert len(source_digest.source_digest(*modules)) == 64
