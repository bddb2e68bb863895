import pytest


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The output folder of a run with every kind of sample. Tests do not change it."""
    from tests.report.scenes import every_kind_of_sample

    out = tmp_path_factory.mktemp("scenes") / "out"
    every_kind_of_sample(out).write(str(out))
    return out


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    from tests.report import browsers

    with getattr(browsers, request.param)(tmp_path_factory.mktemp(request.param)) as started:
        yield started


@pytest.fixture
def page(browser):
    """A new tab of 1280×800, in which no script may fail."""
    with browser.new_tab() as tab:
        yield tab
        assert tab.errors == []
