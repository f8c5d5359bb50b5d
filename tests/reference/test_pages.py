import pytest

from tests.reference.pages import FOLDER, PAGES


@pytest.mark.parametrize("name", sorted({*PAGES, *(page.name for page in FOLDER.iterdir())}))
def test_the_reference_is_current(name):
    assert (FOLDER / name).read_text() == PAGES[name](), "run `make reference`"
