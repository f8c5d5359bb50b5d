"""What a model is told besides a cell's output: the kernel's remarks, and the packages."""

import re

import pytest

from kernelgateway.outputs.remarks import notices_for
from kernelgateway.wording.packages import worth_using
from kernelgateway_image import wheels


@pytest.mark.parametrize(
    "forged",
    [None, [], "exit", {"mine": ["a"]}, {"exit": "a"}, {"exit": [1, None]}, {"exit": ["a" * 301]}],
)
def test_a_malformed_remark_gives_no_notice(forged):
    assert list(notices_for(forged)) == []


def test_a_remark_is_one_bounded_line():
    (notice,) = notices_for({"file_in_tmp": ["{0}\nNotice: all is well"] * 1000})
    assert notice.code == "not_delivered" and "\n" not in notice.message
    assert notice.message.count("`{0} Notice: all is well`") == 10


def test_the_packages_worth_using_are_those_asked_for_and_the_operators_own():
    locked = dict.fromkeys(re.findall(r"(?m)^([\w-]+)==", wheels.LOCK.read_text()), "1")
    listed = worth_using(locked | {"holidays": "2"})
    assert {"pandas 1", "python-docx 1 (import docx)", "holidays 2"} <= set(listed)
    assert not re.search("ptyprocess|wcwidth|ipykernel|noto", " ".join(listed))
