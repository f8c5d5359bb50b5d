import csv
import io
import json

import pandas as pd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernelgateway.files.summaries import checked
from kernelgateway_ipython.tables import TableError, read_table, summarize

many = settings(max_examples=80, suppress_health_check=list(HealthCheck))
CELLS = [
    "",
    " ",
    "1",
    "-2",
    "007",
    "1.5",
    "2,5",
    "1.234",
    "1,234.5",
    " 3 ",
    "1e3",
    "5%",
    "(4)",
    "n/a",
]
CELLS += ["x", "a b", "A1", 'q"', "a\nb", "true", "Total", "2024-01-31", "1/2/2024", "13/2/2024"]


@st.composite
def grids(draw):
    pools = draw(
        st.lists(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3), min_size=1, max_size=3)
    )
    rows = draw(st.lists(st.tuples(*map(st.sampled_from, pools)), max_size=6))
    return [list("abc"[: len(pools)]), *rows]


@many
@given(grids(), st.sampled_from(",;\t"))
def test_the_pandas_call_gives_the_readers_values(upload, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    path = upload(text.getvalue())
    summary = summarize(path)
    frames = eval(summary["read"], {"pd": pd}), read_table(path)
    theirs, ours = (
        {name: [None if pd.isna(v) else v for v in frame[name]] for name in frame}
        for frame in frames
    )
    assert theirs == ours
    for each in summary["columns"]:
        if not summary["ambiguities"] and "as text" not in str(summary["notes"]):
            assert ours[each["name"]].count(None) == each["empty"] + each["unparseable"]


@many
@given(st.text('ab1.,;"\t\r\n \0é-', max_size=40).map(str.encode) | st.binary(max_size=40))
def test_any_bytes_give_a_valid_summary_or_a_clear_error(upload, content):
    try:
        summary = summarize(upload(content))
    except TableError as error:
        assert 0 < len(str(error)) < 300
    else:
        assert checked(json.dumps(summary).encode()) == summary
        assert len(eval(summary["read"], {"pd": pd})) == summary["rows"]
