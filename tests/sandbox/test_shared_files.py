import os

import pytest

from kernelgateway.errors import Invalid
from kernelgateway.sandbox.shared_files import SharedCopies
from kernelgateway.settings import Profile


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "source").mkdir()
    return folder


def take(source, **limits):
    profile, copies = Profile(shared=source, limits=limits), SharedCopies(source.parent / "copies")
    copies.take(profile)
    return copies.of(profile)


def test_the_links_of_a_mounted_config_map_are_followed(source):
    (source / "..data/rates").mkdir(parents=True)
    (source / "..data/rates/a.csv").write_text("1")
    (source / "rates").symlink_to("..data/rates")
    shared = take(source)
    assert list(shared.hashes) == ["rates/a.csv"]
    assert (shared.folder / "rates/a.csv").read_text() == "1"


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (os.mkfifo, "'a' is not a regular file"),
        (lambda path: path.symlink_to("absent"), "'a' is not a regular file"),
        (lambda path: path.with_name("a\nb").touch(), "printable name"),
        (lambda path: path.write_bytes(bytes(11)), "over the profile's limit"),
        (lambda path: [path.with_name(name).touch() for name in "abc"], "over the profile's limit"),
    ],
)
def test_a_folder_that_cannot_be_shared_whole_is_refused(source, make, told):
    make(source / "a")
    with pytest.raises(Invalid, match=told):
        take(source, inputs=2, inputs_bytes=10)
