import csv
import io
import json

import pandas as pd
import pytest

from tests.end_to_end.chats import codes

FRAME = pd.DataFrame(
    {
        "id": ["007", "008", "008", "010"],
        "name": ["Müller,\nJ", "@home", "@home", "NA"],
        "day": pd.to_datetime(["2024-01-15", "2024-02-03", "2024-02-03", "2024-03-28"]),
        "qty": [3, -1, -1, 2],
        "price": [1234.5, 20.25, 20.25, 0.1],
    }
)


def saved(write, **options):
    file = io.BytesIO()
    write(file, **options)
    return file.getvalue()


GERMAN = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "cp1252"}
FILES = {
    "plain.csv": saved(FRAME.to_csv, index=False),
    "reçu 1.csv": b"Sales\r\n\r\n" + saved(FRAME.to_csv, index=False, **GERMAN),
    "money.csv": saved(FRAME.to_csv, index=False, float_format="${:,.2f}".format),
    "wide.tsv": saved(FRAME.to_csv, index=False, sep="\t", encoding="utf-16"),
    "book.xlsx": saved(FRAME.to_excel, index=False, startrow=2),
    "columns.parquet": saved(FRAME.to_parquet),
    "lines.jsonl": saved(FRAME.to_json, orient="records", lines=True, date_format="iso"),
}


@pytest.mark.parametrize("name", FILES)
def test_the_summarys_call_gives_the_right_figures_in_a_cell(chat, name):
    summary = chat.upload(name, FILES[name])
    assert [column["name"] for column in summary["columns"]] == list(FRAME)
    assert (summary["rows"], summary["ambiguities"]) == (4, [])
    assert chat.recorded("input_added")[-1]["summary"] == summary
    result = chat.ok(
        f"import json, pandas as pd\ndf = {summary['read']}\n"
        "net = round(float((df.qty * df.price).sum()), 2)\n"
        "print(json.dumps([net, list(df.id), list(df.name), df.day.dt.month.tolist()]))"
    )
    assert json.loads(result.stdout) == [3663.2, list(FRAME.id), list(FRAME.name), [1, 2, 2, 3]]
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("open.csv", b'a,b\n1,"x\n2,y\n', "not closed"),
        ("cut.xlsx", FILES["book.xlsx"][:-99], "not a readable xlsx"),
        ("cut.parquet", FILES["columns.parquet"][:-9], "not a readable Parquet"),
    ],
    ids=["csv", "xlsx", "parquet"],
)
def test_a_failed_summary_fails_neither_the_upload_nor_the_kernel(chat, name, content, cause):
    chat.ok("earlier = 1")
    assert cause in chat.upload(name, content)["error"]
    assert chat.ok(f"earlier, len(open('/inputs/{name}', 'rb').read())").value == (
        f"(1, {len(content)})"
    )


def test_a_summary_out_of_time_does_not_fail_the_upload(chat_in):
    tight = chat_in("tight")
    assert tight.upload("long.csv", b"a,b\n" + b"1,2\n3\n" * 333_333)["error"].startswith(
        "No summary"
    )
    assert tight.ok("import os; os.path.getsize('/inputs/long.csv')").value == "2000002"


@pytest.fixture(scope="module")
def fixed(chat_in):
    chat_in("fixed").upload("reçu 1.csv", FILES["reçu 1.csv"])
    return chat_in("fixed")


def answer(chat, operation, **arguments):
    result = chat.operate(operation, input="reçu 1.csv", **arguments)
    assert (result.status, codes(result)) == ("ok", []), result.text
    assert chat.recorded("cell_submitted", result)[0]["operation"] == operation
    return json.loads(result.stdout)


def rows_in(chat, name):
    return list(csv.reader(io.StringIO(chat.download(name).text)))


def test_describe(fixed):
    (price,) = answer(fixed, "describe", columns=["price"])["columns"]
    assert (price["min"], price["max"], price["sum"]) == ("0.1", "1234.5", "1275.10")


def test_total(fixed):
    found = answer(fixed, "total", columns=["qty", "price"], group_by=["id"])
    assert found["total"] == "3663.20"
    assert found["groups"][-1] == {"key": ["008"], "rows": 2, "total": "-40.50"}


def test_duplicates_are_written_without_formulas(fixed):
    assert answer(fixed, "duplicates", output="twins.csv")["extra_copies"] == 1
    assert [row[:4] for row in rows_in(fixed, "twins.csv")[1:]] == (
        [["008", "'@home", "2024-02-03", "-1"]] * 2
    )


def test_filter(fixed):
    where = [{"column": "day", "test": ">", "value": "2024-02-03"}]
    assert answer(fixed, "filter", where=where, columns=["id"], output="f.csv")["matched_rows"] == 1
    assert rows_in(fixed, "f.csv") == [["id"], ["010"]]


@pytest.mark.parametrize(
    ("suffix", "read"), [("xlsx", pd.read_excel), ("parquet", pd.read_parquet)]
)
def test_convert(fixed, suffix, read):
    answer(fixed, "convert", output=f"all.{suffix}")
    frame = read(io.BytesIO(fixed.download(f"all.{suffix}").content))
    assert (list(map(float, frame.price)), frame.name[1]) == (list(FRAME.price), "@home")


def test_a_wrong_operation_says_why_and_its_arguments_stay_data(fixed):
    result = fixed.operate("total", input="reçu 1.csv", columns=["'''\"); print(6 * 7) #\n"])
    assert (result.status, result.stdout) == ("error", "")
    assert "the columns are 'id', 'name'" in result.error.message


def test_a_result_is_json_whatever_characters_the_table_holds(fixed):
    key = "a\x7f\x9d\x1b[0m\u202e\U000e0041b"
    fixed.upload("odd.csv", f"k,n\n{key},1\n")
    result = fixed.operate("total", input="odd.csv", columns=["n"], group_by=["k"])
    assert json.loads(result.stdout)["groups"][0]["key"] == [key]


def test_a_low_cap_on_values_does_not_cut_the_summarys_call(chat_in):
    names = [f"column {n}" for n in range(50)]
    terse = chat_in("terse")
    summary = terse.upload("wide.csv", ",".join(names) + "\n" + ",".join("x" * 50))
    assert terse.ok(f"import pandas as pd; {summary['read']}.shape").value == "(1, 50)"


@pytest.mark.parametrize(
    "code", ["1", "from kernelgateway_ipython.tables import run_operation\nrun_operation('', '')"]
)
def test_a_profile_for_operations_runs_no_code(fixed, code):
    result = fixed.run(code)
    assert result.status == "denied" and "describe, total" in result.text
    assert fixed.recorded("cell_submitted", result)[0]["findings"][0]["rule"] == "operations_only"
    assert fixed.recorded("cell_started", result) == []
