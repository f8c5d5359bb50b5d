import pytest
import rfc8785
from hypothesis import example, given
from hypothesis import strategies as st

from kernelgateway.evidence import canonical

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53) + 1, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(VALUES)
@example({"\U0001f600": 1, "\uff61": 2})
@example([1.0, -0.0, 0.0001, 1234.5678, 2.0**53 - 1, "".join(map(chr, range(256)))])
@example([0.00001])
@example([2.0**53, 1e20, 1e21])
def test_the_bytes_are_those_of_rfc_8785_and_survive_reading(value):
    written = canonical.dumps(value)
    assert written == rfc8785.dumps(value)
    assert canonical.dumps(canonical.loads(written)) == written
    assert canonical.dumps(canonical.loads_strictly(written)) == written


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 2**53, "\ud800", {1: 2}, b"x"])
def test_what_canonical_json_cannot_hold_is_refused(value):
    with pytest.raises(ValueError):
        canonical.dumps([value])


@pytest.mark.parametrize(
    "text", [b"NaN", b"-Infinity", b"1e999", b"9007199254740993", b'{"a":1,"a":1}', b'"\xff"']
)
def test_json_that_parsers_read_differently_is_refused(text):
    with pytest.raises(ValueError):
        canonical.loads_strictly(text)
