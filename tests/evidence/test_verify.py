import copy
import json
import random
import re
from pathlib import Path

import nbformat
import pytest
import rfc8785
from cryptography.exceptions import InvalidSignature
from hypothesis import given
from hypothesis import strategies as st

from kernelgateway.evidence.keys import Keys
from kernelgateway.evidence.verify import VerificationError, verify
from tests.evidence import independent_verifier
from tests.evidence import sample as s

CHART = 4  # The position of the sample's second code cell.
DOCS = (Path(__file__).parents[2] / "docs" / "record.md").read_text()


def changed(notebook, change):
    document = json.loads(notebook)
    change(document)
    return json.dumps(document).encode()


def signed_part(document):
    return document["metadata"]["kernelgateway"]


def test_a_notebook_gives_back_its_events_with_their_images(signed):
    verified = verify(signed[0], keys=[signed[1]])
    assert (verified.conversation, verified.ended, verified.trusted) == ("sample", True, True)
    assert [entry.event for entry in verified.entries][:9] == s.everything()[:9]
    assert "consistency" not in " ".join(verified.lines())


def test_without_a_key_only_consistency_is_claimed(signed):
    verified = verify(signed[0], keys=[])
    assert not verified.trusted
    assert "consistency only" in verified.lines()[1]


def test_another_key_or_no_key_at_all_is_refused(signed, tmp_path):
    with pytest.raises(VerificationError, match="not trusted"):
        verify(signed[0], keys=[Keys(tmp_path, None).public_pem])
    with pytest.raises(VerificationError, match="Key 2 is not"):
        verify(signed[0], keys=[signed[1], (tmp_path / "signing-key.pem").read_bytes()])


def test_a_file_must_be_one_that_was_recorded(signed, tmp_path):
    for name, content in {"a": s.EXCEPTIONS, "b": s.INVOICES, "c": s.EXCEPTIONS + b"\n"}.items():
        (tmp_path / name).write_bytes(content)
    files = verify(signed[0], keys=[], files=[tmp_path / "a", tmp_path / "b"]).files
    assert [(file.kind, file.name) for file in files] == [
        ("artifact", "exceptions.csv"),
        ("input", "invoices.csv"),
    ]
    for name, cause in {"c": "not a recorded file", "d": "Cannot read"}.items():
        with pytest.raises(VerificationError, match=cause):
            verify(signed[0], keys=[], files=[tmp_path / name])


async def test_a_file_that_was_replaced_or_deleted_since_is_said_to_be(record, tmp_path):
    path = tmp_path / "copy"
    path.write_bytes(s.EXCEPTIONS)
    await record.append("c", s.started())
    for number, (change, earlier) in enumerate(
        [
            ({"files": [s.stored()]}, False),
            ({"files": [s.stored(content=b"corrected")]}, True),
            ({"files": [s.stored()]}, False),
            ({"deleted": ["exceptions.csv"]}, True),
        ]
    ):
        await record.append("c", *s.ran(number, **change))
        said = verify(await record.notebook("c"), keys=[], files=[path]).lines()[-1]
        assert ("an earlier version" in said) == earlier


def viewed(document):
    document["metadata"]["kernelspec"] = {"name": "other", "display_name": "Other"}
    del document["metadata"]["language_info"]
    for cell in document["cells"]:
        cell["metadata"] |= {"trusted": True, "scrolled": True, "collapsed": False, "tags": []}
    document["cells"][0]["attachments"] = {}


RESAVES = {
    "as served": lambda notebook: notebook,
    "nbformat": lambda notebook: nbformat.writes(nbformat.reads(notebook.decode(), 4)).encode(),
    "javascript": lambda notebook: rfc8785.dumps(json.loads(notebook, parse_int=float)),
    "view state": lambda notebook: changed(notebook, viewed),
    "1 as 1.0": lambda notebook: json.dumps(json.loads(notebook, parse_int=float)).encode(),
}


@pytest.mark.parametrize("resave", RESAVES.values(), ids=RESAVES)
def test_a_resave_passes_here_and_in_a_verifier_that_follows_the_docs(signed, resave):
    notebook, key = signed
    assert verify(resave(notebook), keys=[key]).entries == verify(notebook, keys=[key]).entries
    assert len(independent_verifier.check(resave(notebook), key)) == len(s.everything())


def test_folded_output_passes_and_is_pointed_out(signed):
    folded = {"collapsed": True, "jupyter": {"outputs_hidden": True}}
    notebook = changed(signed[0], lambda d: d["cells"][CHART]["metadata"].update(folded))
    assert "The outputs of 1 cell are folded away." in verify(notebook, keys=[]).lines()


def chart(document):
    return document["cells"][CHART]


def hidden(**metadata):
    return lambda document: chart(document)["metadata"].update(metadata)


def cut_short(document):
    record = signed_part(document)
    record["entries"].pop()
    record.update(length=len(record["entries"]), head=record["entries"][-1]["hash"])


def downgraded(document):
    signed_part(document).update(format=1)
    del signed_part(document)["outline"]


def reworded(document):
    document["cells"][0]["source"] = "Yes"
    signed_part(document)["outline"][0]["sha256"] = s.sha(b"Yes")


IN_THE_CONTENT = {
    "code": (lambda d: chart(d).update(source="1"), "0002', 'source' differs"),
    "output": (lambda d: chart(d)["outputs"][0].update(text="x"), "output 1 differs"),
    "added output": (lambda d: chart(d)["outputs"].append(s.stream("x")), "output 5 differs"),
    "true for 1": (
        lambda d: chart(d)["outputs"][2]["data"]["application/json"].update(one=True),
        "output 3 differs",
    ),
    "image": (lambda d: chart(d)["outputs"][1]["data"].update({"image/png": "AA=="}), "an image"),
    "removed image": (lambda d: chart(d)["outputs"].pop(1), "image of cell .* is missing"),
    "removed cell": (lambda d: d["cells"].pop(2), "should hold cell '0000000000000001'"),
    "moved cell": (lambda d: d["cells"].insert(2, d["cells"].pop(CHART)), "Position 3"),
    "event": (lambda d: signed_part(d)["entries"][0]["event"].update(model="x"), "Event 1 "),
    "removed event": (lambda d: signed_part(d)["entries"].pop(1), "where event 2 belongs"),
    "cut-off end": (lambda d: signed_part(d)["entries"].pop(), "events, but its head"),
    "cut-off end, new head": (cut_short, "signature does not match"),
    "reopened": (lambda d: signed_part(d).update(ended=False), "signature does not match"),
    "later format": (lambda d: signed_part(d).update(format=3), "format 3"),
    "earlier format": (lambda d: signed_part(d).update(format=1), "format 1 has no outline"),
    "downgrade": (downgraded, "signature does not match"),
    "no outline": (lambda d: signed_part(d).pop("outline"), "needs an outline"),
    "sheet and its hash": (reworded, "signature does not match"),
    "sheet": (lambda d: d["cells"][0].update(source="Yes"), "the evidence sheet, 'source'"),
    "added cell": (lambda d: d["cells"].append(d["cells"][1]), "added at the end"),
    "last cell": (lambda d: d["cells"].pop(), "ends early"),
    "note as raw text": (lambda d: d["cells"][1].update(cell_type="raw"), "'cell_type'"),
}
IN_THE_VIEW = {
    "attachment": (lambda d: d["cells"][0].update(attachments={"a": {}}), "'attachments'"),
    "hidden source": (hidden(jupyter={"source_hidden": True}), "'metadata'"),
    "hidden outputs": (hidden(jupyter={"outputs_hidden": True}), "'metadata'"),
    "hiding tag": (hidden(tags=["remove-cell"]), "'metadata'"),
    "folded heading": (hidden(**{"jp-MarkdownHeadingCollapsed": True}), "'metadata'"),
    "unlocked": (hidden(editable=True), "'metadata'"),
    "widgets": (lambda d: d["metadata"].update(widgets={}), "metadata.widgets"),
    "text beside an event": (lambda d: signed_part(d)["entries"][0].update(a=1), "entries.0.a"),
}


@pytest.mark.parametrize("name", IN_THE_CONTENT | IN_THE_VIEW)
def test_a_change_is_caught_and_named(signed, name):
    change, cause = (IN_THE_CONTENT | IN_THE_VIEW)[name]
    notebook = changed(signed[0], change)
    with pytest.raises(VerificationError, match=cause):
        verify(notebook, keys=[signed[1]])
    if name in IN_THE_CONTENT:
        with pytest.raises((AssertionError, LookupError, InvalidSignature)):
            independent_verifier.check(notebook, signed[1])


def places(value, path=()):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from places(inner, (*path, key))


def test_any_value_that_is_replaced_or_removed_is_caught(signed):
    original, chance = json.loads(signed[0]), random.Random(1)
    for *path, last in places(original):
        if {"kernelspec", "language_info"} & {*path, last}:
            continue
        parent = original
        for key in path:
            parent = parent[key]
        before = copy.copy(parent)
        others = [x for x in (None, True, -3, "\ud800", [[]], {"x": []}) if x != parent[last]]
        if chance.random() < 0.3:
            del parent[last]
        else:
            parent[last] = chance.choice(others)
        with pytest.raises(VerificationError) as caught:
            verify(json.dumps(original).encode(), keys=[])
        assert str(caught.value).isprintable()
        parent.clear()
        (parent.update if isinstance(parent, dict) else parent.extend)(before)
    assert verify(json.dumps(original).encode(), keys=[]).ended


def test_files_that_are_not_strict_json_are_refused(signed):
    for notebook, cause in [
        (signed[0].replace(b'"source":', b'"source": "x", "source":', 1), "occurs twice"),
        (signed[0][:-20], "not strict JSON"),
        (signed[0].decode().encode("utf-16"), "not strict JSON"),
        (b"[" * 100_000, "too deeply"),
        (b"9" * 100_000, "not strict JSON"),
        (b"[]", "not a notebook"),
        (nbformat.writes(nbformat.v4.new_notebook()).encode(), "not a notebook"),
    ]:
        with pytest.raises(VerificationError, match=cause):
            verify(notebook, keys=[])


@given(st.binary())
def test_any_bytes_give_a_verification_error(junk):
    with pytest.raises(VerificationError):
        verify(junk, keys=[])


def test_the_example_in_the_docs_runs(signed, tmp_path, monkeypatch, capsys):
    [example] = re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL)
    (tmp_path / "conversation.ipynb").write_bytes(signed[0])
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert capsys.readouterr().out == f"exceptions.csv {s.sha(s.EXCEPTIONS)}\n"
