import io
import zipfile

import pytest

from kernelgateway.cli.running.replay_report import diff
from kernelgateway.conversation.rerun.comparison import Difference, compare
from kernelgateway.conversation.rerun.steps import RecordedCell
from kernelgateway.events import CellFinished, CellSubmitted
from kernelgateway.files.equivalence import same_but_for_stamps
from kernelgateway.policy.operations import Total, code_for


def finished(*outputs, **more):
    fields = {"cell": "c", "status": "ok", "variables": "kept", "outputs": list(outputs)}
    return CellFinished(**fields | more)


def stream(name, text):
    return {"output_type": "stream", "name": name, "text": text}


def shown(data, kind="display_data"):
    return {"output_type": kind, "data": data}


def file(sha256):
    scan = {"verdict": "not scanned"}
    return {"name": "a.csv", "size": 1, "sha256": sha256, "media_type": "text/csv", "scan": scan}


@pytest.mark.parametrize(
    ("again", "what"),
    [
        (finished(status="error"), "the status"),
        (finished(stream("stdout", "secret")), "stdout"),
        (finished(stream("stderr", "secret")), "stderr"),
        (finished(shown({"text/plain": "secret"}, "execute_result")), "the value"),
        (finished(shown({"text/plain": ""})), "display 1"),
        (finished(shown({"image/png": "secret"})), "display 1"),
        (finished(error={"name": "E", "message": "secret"}), "the error"),
        (finished(files=[file("1")]), "the file 'a.csv'"),
        (finished(deleted=["a.csv"]), "the deleted files"),
        (finished({"output_type": 3, "data": [None]}), "display 1"),
    ],
)
def test_each_part_of_a_result_counts_and_the_detail_quotes_none(again, what):
    for found in (compare(finished(), again), compare(again, finished())):
        assert (found.verdict, found.detail) == ("different", f"It differs in {what}.")
    assert compare(again, again).verdict == "same"


def test_the_order_of_the_two_streams_and_the_spelling_of_numbers_do_not_count():
    out, err = stream("stdout", "a"), stream("stderr", "b")
    one = finished(out, err, out, shown({"application/json": {"a": 1, "b": 2}}))
    other = finished(err, stream("stdout", "aa"), shown({"application/json": {"b": 2, "a": 1.0}}))
    assert compare(one, other).verdict == "same"


@pytest.mark.parametrize(
    ("text", "verdict"),
    [("[<Line2D at 0x7f00000{}>]", "equivalent"), ("checksum at 0x7f00000{}\n", "different")],
)
def test_only_an_objects_address_is_excused(text, verdict):
    one, other = (finished(stream("stdout", text.format(n))) for n in (1, 2))
    assert compare(one, other).verdict == verdict


def test_a_cell_is_not_the_same_when_unseen_output_differs_or_may_differ():
    one, other = (finished(cleared=[stream("stdout", text)]) for text in "12")
    assert compare(one, one).verdict == "same"
    assert compare(one, other).detail == "Only outputs that the cell erased differ."
    for code in ("stdout_truncated", "message_too_large", "output_removed", "redacted"):
        cut = finished(notices=[{"code": code, "message": ""}])
        assert compare(cut, cut).verdict == "equivalent"
        assert "could not be compared" in compare(cut, cut).detail
    other = finished(notices=[{"code": "approved_before", "message": ""}])
    assert compare(finished(), other).verdict == "same"


def workbook(year=2024, value="1", creator="me", more=(), method=zipfile.ZIP_DEFLATED):
    core = (
        f"<cp><dc:creator>{creator}</dc:creator>"
        f'<dcterms:created xsi:type="x">{year}-01-01T00:00:00Z</dcterms:created>'
        f"<dcterms:modified>{year}-01-01T00:00:00Z</dcterms:modified></cp>"
    )
    members = [("xl/workbook.xml", ""), ("xl/sheet.xml", value), ("docProps/core.xml", core), *more]
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in members:
            archive.writestr(zipfile.ZipInfo(name, (year, 1, 1, 0, 0, 0)), content, method)
    return data.getvalue()


@pytest.fixture
def equivalent(tmp_path):
    def judge(one, other, name="a.xlsx"):
        (tmp_path / "one").write_bytes(one)
        (tmp_path / "other").write_bytes(other)
        return same_but_for_stamps(name, tmp_path / "one", tmp_path / "other")

    return judge


def test_a_workbook_may_differ_in_its_timestamps_and_nothing_else(equivalent):
    assert equivalent(workbook(), workbook(2025))
    for other in (
        workbook(2025, value="2"),
        workbook(2025, value="11"),
        workbook(2025, creator="you"),
        workbook(2025, more=[("xl/vbaProject.bin", "")]),
        b"smuggled" + workbook(2025),
        workbook(2025)[:-30],
        b"",
    ):
        assert not equivalent(workbook(), other)


def pdf(year=2024, text="Total: 1"):
    return (
        f"%PDF-1.4\n<< /CreationDate (D:{year}0101000000Z) >>\nstream\n({text}) Tj\nendstream\n"
        f"trailer << /ID [<{year}{year}> <{year}{year}>] >>"
    ).encode()


def packed(year, **members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(
                zipfile.ZipInfo(name.replace("_", "."), (year, 1, 1, 0, 0, 0)), content
            )
    return data.getvalue()


def test_stamps_are_excused_only_where_a_format_keeps_them(equivalent):
    def word(year, text):
        return packed(year, body_xml=f'<w:p w:rsidR="0000{year}"><w:t>{text}</w:t></w:p>')

    def svg(first, second, used):
        return f'<a id="m{first * 10}"/><b id="m{second * 10}"/><c href="#m{used * 10}"/>'.encode()

    assert equivalent(pdf(), pdf(2025), "a.pdf")
    assert not equivalent(pdf(), pdf(2025, "Total: 2"), "a.pdf")
    assert not equivalent(pdf(text="D:20240101"), pdf(text="D:20250101"), "a.pdf")
    assert not equivalent(pdf(), pdf(2025), "a.txt")
    assert equivalent(word(2024, "a"), word(2025, "a"), "a.docx")
    assert not equivalent(*(word(2024, f' w:rsidR="0000000{n}"') for n in (1, 2)), "a.docx")
    assert equivalent(svg("1", "2", "1"), svg("3", "4", "3"), "a.svg")
    assert not equivalent(svg("1", "2", "1"), svg("3", "4", "4"), "a.svg")


def test_a_zip_is_compared_by_its_members_to_a_limited_depth(equivalent):
    def nested(year, depth):
        return (
            packed(year, a_zip=nested(year, depth - 1)) if depth else packed(year, a_pdf=pdf(year))
        )

    old = packed(2024, a_pdf=pdf(), b_xlsx=workbook())
    assert equivalent(old, packed(2025, a_pdf=pdf(2025), b_xlsx=workbook(2025)), "a.zip")
    assert not equivalent(old, packed(2025, a_pdf=pdf(), b_xlsx=workbook(value="2")), "a.zip")
    assert equivalent(nested(2024, 2), nested(2025, 2), "a.zip")
    assert not equivalent(nested(2024, 3), nested(2025, 3), "a.zip")


@pytest.mark.parametrize(
    ("error", "statements", "is_new"),
    [(None, 3, False), ("KeyError", 2, False), ("KeyError", 1, True), ("TypeError", 2, True)],
)
def test_a_cell_that_had_failed_fails_anew_only_earlier_or_in_another_way(
    error, statements, is_new
):
    def ended(name, message, statements):
        error = name and {"name": name, "message": message}
        status = "error" if name else "ok"
        return finished(status=status, error=error, used={"statements": statements})

    again = ended(error, "new", statements)
    assert compare(ended("KeyError", "old", 2), again).new_failure == is_new
    assert compare(ended(None, "", 3), again).new_failure == bool(error)


def test_a_workbook_that_is_costly_to_unpack_is_not_unpacked(equivalent):
    def claiming_a_gibibyte(data):
        at = data.index(b"PK\x01\x02") + 24
        return data[:at] + (1 << 30).to_bytes(4, "little") + data[at + 4 :]

    many = [(str(n), "") for n in range(10_000)]
    assert not equivalent(*(claiming_a_gibibyte(workbook(year)) for year in (2024, 2025)))
    assert not equivalent(*[workbook(more=many, method=zipfile.ZIP_STORED)] * 2)
    assert not equivalent(*(workbook(year, method=zipfile.ZIP_BZIP2) for year in (2024, 2025)))


@pytest.mark.parametrize("name", ["a", "it's", 'q"\\', "é\u2028\x85\U000e0001", "'); print(1) #"])
@pytest.mark.parametrize("format", [1, 2])
def test_a_cell_is_an_operation_only_with_the_gateways_own_code(name, format):
    total = Total(operation="total", input="a.csv", columns=[name])

    def operation_of(code):
        facts = {"cell": "c", "caller": "a", "model": None, "timeout": 1, "operation": "total"}
        recorded = total.model_dump_json() if format == 2 else None
        return RecordedCell(1, CellSubmitted(code=code, operation_json=recorded, **facts)).operation

    code = code_for(total)
    assert operation_of(code) == total
    for forged in (
        f"{code}\nprint(1)",
        f"print(1); {code}",
        code.replace("tables", "tables2"),
        code.replace("a.csv", "../a.csv"),
        code.replace("'total'", "'other'"),
        "print(1)",
    ):
        assert operation_of(forged) is None


def test_a_diff_is_short_and_shows_where_the_texts_part():
    def lines(old, new):
        return diff(Difference("stdout", old, new))

    same = "x\n" * 5000
    assert lines(f"{same}1\n{same}", f"{same}2\n{same}") == ["  x", "- 1", "+ 2", "  x"]
    assert lines("a", "a\n") == ["[only the final line break differs]"]
    old, new = lines("x" * 9000 + "1" + "x" * 9000, "x" * 9000 + "2" + "x" * 9000)
    assert "1" in old and "2" in new and len(old) < 250
    flood = lines("a\n" * 50_000, "b\n" * 50_000)
    assert flood[-2:] == ["[3,970 more lines]", "[the lines after 2,000 are not shown]"]
