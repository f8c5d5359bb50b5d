"""`Cell.end` checks caps, types, the notebook format and canonical JSON for every example."""

from itertools import pairwise

import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgateway.outputs.text import clean_json, clean_text
from kernelgateway.settings.profile import Profile
from tests.outputs.cells import CONTROL, Cell, encoded, picture, size, strings

# No other text here has these letters, so one of them in the output is a leak.
SECRET = "ЖЩЮЯ" * 6
SMALL = {f"{name}_bytes": 256 for name in ("stdout", "stderr", "value", "error")}

plain = st.sampled_from(
    [
        *("a", "word ", "\n", "\r", "\r\n", "\0", "€", "\x1b[31m", "\u202e", "line\n" * 60),
        *("x" * 5000, "y" * 20_000, SECRET, SECRET, SECRET[:9] + "\x1b[0m" + SECRET[9:]),
    ]
)
hostile = plain | st.sampled_from(["\x1b", "\x1b[", "\x1b]", "\x07", "\b", "\ud800", "\udcff"])
texts = st.lists(hostile, max_size=8).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(-(2**70), 2**70) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
names = st.sampled_from(["stdout", "stderr"])
types = st.sampled_from(["text/plain", "application/json", "image/png", "image/jpeg", "text/html"])
bundles = st.dictionaries(types | texts, texts | st.just(encoded(picture())) | values, max_size=3)
displays = st.fixed_dictionaries(
    {
        "data": bundles,
        "metadata": bundles,
        "transient": st.fixed_dictionaries({"display_id": st.sampled_from(["a", "\0", None, 5])}),
    }
)
errors = st.fixed_dictionaries(
    {"ename": values, "evalue": texts, "traceback": st.lists(texts, max_size=2)}
)
display_types = st.sampled_from(["display_data", "update_display_data", "execute_result"])
calls = st.one_of(
    st.tuples(st.just("stream"), names, texts.map(lambda t: t.encode(errors="surrogatepass"))),
    st.tuples(st.just("skipped"), names, st.integers(-1, 2**70)),
    st.tuples(st.just("message"), display_types, displays),
    st.tuples(st.just("message"), st.just("error"), errors),
    st.tuples(
        st.just("message"), st.just("clear_output"), st.fixed_dictionaries({"wait": st.booleans()})
    ),
    st.tuples(st.just("message"), display_types | st.sampled_from(["stream", "error"]), values),
)


def chunked(data, places):
    edges = sorted(place % (len(data) + 1) for place in places)
    return [data[start:end] for start, end in pairwise([0, *edges, len(data)])]


def leaks(cell):
    return [text for text in strings(cell.everything) if set(text) & set(SECRET)]


@settings(max_examples=80)
@given(st.lists(calls, min_size=3, max_size=15))
def test_no_sequence_of_messages_breaks_a_cap_or_the_notebook(calls):
    cell = Cell([SECRET], displays=3, displays_bytes=600, **SMALL)
    for method, *arguments in calls:
        getattr(cell, method)(*arguments)
    cell.end()
    assert SECRET not in "".join(strings(cell.everything))


@settings(max_examples=120)
@given(texts, st.lists(st.integers(0, 10**6), max_size=12))
def test_chunking_does_not_change_the_result(text, places):
    data = text.encode(errors="surrogatepass")
    whole, split = Cell([SECRET], **SMALL).print(data), Cell([SECRET], **SMALL)
    for chunk in chunked(data, [*places, *range(min(len(data), 40))]):
        split.print(chunk)
    assert split.end() == whole.end()
    assert split.live() == split.end().stdout


@settings(max_examples=120)
@given(
    st.lists(plain, max_size=6), st.lists(plain, max_size=6), st.integers(0, 47), st.integers(0, 3)
)
def test_no_piece_of_a_secret_passes_a_gap_or_a_cap(before, after, at, lost):
    before, after, secret = "".join(before), "".join(after), SECRET.encode()
    cell = Cell([SECRET], **SMALL).print(before.encode() + secret[:at])
    cell.skipped("stdout", lost)
    cell.print(secret[at + lost :] + after.encode())
    cell.display("z" * (at + 60) + SECRET + before + after, "execute_result").end()
    assert not leaks(cell)


@given(texts, st.integers(0, 600))
def test_clean_text_is_inert_capped_and_settled(text, limit):
    cleaned = clean_text(text, limit)
    assert size(cleaned) <= limit and not CONTROL.search(cleaned)
    assert clean_text(cleaned, limit) == cleaned


@settings(max_examples=50)
@given(values)
def test_clean_json_is_canonical(value):
    assert SECRET.encode() not in rfc8785.dumps(clean_json(value, Profile(), [SECRET]))
