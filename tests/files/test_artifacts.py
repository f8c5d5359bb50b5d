import gzip
import io
import pickle
import zipfile
from functools import partial

import numpy
import openpyxl
import pandas
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from kernelgateway.files.artifacts import admit
from kernelgateway.files.media import SCRIPT, UNKNOWN, media_type_of
from kernelgateway.settings.profile import Profile

XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
XLSM = "application/vnd.ms-excel.sheet.macroEnabled.12"
STATA = "application/x-stata-dta"
FRAME = pandas.DataFrame({"a": [1]})


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return file.getvalue()


def image(kind):
    return saved(lambda file: Image.new("RGB", (2, 2)).save(file, kind))


def arrow_stream(file):
    table = pyarrow.table({"a": [1]})
    with pyarrow.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)


def case(name, data, media_type):
    return pytest.param(name, data, media_type, id=name)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("artifacts") / "file"


async def admitted(path, name, data, **profile):
    path.write_bytes(data)
    return await admit(name, len(data), "0" * 64, path, Profile(**profile), None)


@pytest.mark.parametrize(
    ("name", "data", "media_type"),
    [
        case("a.csv", "MZ,né\n1,2\n".encode("cp1252"), "text/csv"),
        case("utf16.CSV", "a,b\n".encode("utf-16"), "text/csv"),
        case("empty", b"", "text/plain"),
        case("text.png", b"not a picture", "text/plain"),
        case("data", b'{"a": 1}', "application/json"),
        case("a.jsonl", b"{}\n{}\n", "application/jsonl"),
        case("a.py", b"#!/usr/bin/env python\n", "text/x-python"),
        case("page.txt", b"<!DOCTYPE html><p>", "text/html"),
        case("chart", b'<?xml version="1.0"?><svg/>', "image/svg+xml"),
        case("png.csv", image("PNG"), "image/png"),
        case("jpeg", image("JPEG"), "image/jpeg"),
        case("pdf", image("PDF"), "application/pdf"),
        case("xlsx", saved(openpyxl.Workbook().save), XLSX),
        case("npy", saved(lambda file: numpy.save(file, [1])), "application/x-npy"),
        case("npz", saved(lambda file: numpy.savez(file, [1])), "application/zip"),
        *(
            case(f"{version}.dta", saved(partial(FRAME.to_stata, version=version)), STATA)
            for version in (114, 118)
        ),
        case("orc", saved(FRAME.to_orc), "application/vnd.apache.orc"),
        case("arrows", saved(arrow_stream), "application/vnd.apache.arrow.stream"),
        case("gz", gzip.compress(b"a"), "application/gzip"),
        case(
            "parquet",
            saved(lambda file: pyarrow.parquet.write_table(pyarrow.table({"a": [1]}), file)),
            "application/vnd.apache.parquet",
        ),
    ],
)
async def test_useful_files_are_typed_by_content_and_allowed(path, name, data, media_type):
    file, notices = await admitted(path, name, data)
    assert (file.media_type, file.withheld, notices) == (media_type, None, [])
    assert file.scan.verdict == "not scanned"


@pytest.mark.parametrize(
    ("name", "data", "media_type"),
    [
        case("elf.csv", b"\x7fELF\x02", "application/x-executable"),
        case("pe.txt", b"MZ\x90\0", "application/vnd.microsoft.portable-executable"),
        case("script.txt", b"#!/bin/sh\n", SCRIPT),
        case("run.BAT. ", b"echo", SCRIPT),
        case("picture.hta", image("PNG"), SCRIPT),
        case("model", pickle.dumps({"a": 1}), "application/x-python-pickle"),
        case("noise", bytes(range(256)), UNKNOWN),
        case("a.zip", zipped({"META-INF/MANIFEST.MF": ""}), "application/java-archive"),
        case("part.xlsx", zipped({"[Content_Types].xml": "", "xl/vbaProject.bin": ""}), XLSM),
        case("type.xlsx", zipped({"[Content_Types].xml": "vbaProject", "xl/a": ""}), XLSM),
        case("bomb.xlsx", zipped({"[Content_Types].xml": bytes(3 << 20), "xl/a": ""}), UNKNOWN),
        case(
            "bzip2.xlsx",
            zipped({"[Content_Types].xml": "", "xl/a": ""}, zipfile.ZIP_BZIP2),
            UNKNOWN,
        ),
        case("directory.zip", zipped({f"{n:060000}": "" for n in range(40)}), UNKNOWN),
    ],
)
async def test_programs_and_unknown_files_are_withheld(path, name, data, media_type):
    file, notices = await admitted(path, name, data)
    assert file.media_type == media_type
    assert media_type in file.withheld and file.withheld in notices[0].message


@pytest.mark.parametrize("name", [".env", ".git/config", "site/.github/workflows/a.yml", "a/.b"])
async def test_a_hidden_file_is_withheld_whatever_types_are_allowed(path, name):
    file, (notice,) = await admitted(path, name, b"A=1", artifact_types=["*"])
    assert "hidden" in file.withheld
    assert notice.code == "artifact_withheld" and name in notice.message


async def test_the_profile_decides_with_patterns(path):
    for types, allowed in [
        (["*"], True),
        (["application/*"], True),
        (["text/*"], False),
        ([], False),
    ]:
        file, _ = await admitted(path, "a", b"\x7fELF", artifact_types=types)
        assert (file.withheld is None) == allowed


WORKBOOK = zipped({"[Content_Types].xml": "<Types/>" * 9, "xl/workbook.xml": "<workbook/>"})


@given(st.dictionaries(st.integers(4, len(WORKBOOK) - 1), st.integers(0, 255), max_size=6))
def test_a_damaged_archive_still_gets_a_type(path, damage):
    path.write_bytes(bytes(damage.get(at, byte) for at, byte in enumerate(WORKBOOK)))
    assert media_type_of(path, "a.xlsx") in (XLSX, UNKNOWN, "application/zip")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "line"),
    [("=1+1", 1), ('a\r\nb,"=A1"\r\n', 2), ("a;@SUM(A1)", 1), ("\n\na\t-1+A1", 3), ("+A1", 1)],
)
async def test_a_formula_in_a_csv_gets_a_notice(path, text, line, encoding):
    file, (notice,) = await admitted(path, "a.csv", text.encode(encoding))
    assert not file.withheld and notice.code == "csv_formula" and f"line {line}." in notice.message


async def test_numbers_and_addresses_are_no_formulas(path):
    text = '-1,+2.5,-1e-05,"-1,200.50",-,-3%,-inf,a@b.example,x=1,2024-01-02,+44 20 7946,-7'
    assert (await admitted(path, "a.csv", text.encode()))[1] == []


async def test_the_place_of_a_field_in_a_large_file_does_not_matter(path):
    for lines in range((64 << 10) - 72, (64 << 10) + 2):
        start = b"\n" * lines
        assert not (await admitted(path, "a.csv", start + b'"-1e5"\na=1\n' * 9))[1]
        (notice,) = (await admitted(path, "a.csv", start + b'"=1"\n' + b"a" * 99))[1]
        assert f"line {lines + 1}." in notice.message


@pytest.mark.parametrize(
    ("data", "allowed", "offered"),
    [
        (pickle.dumps({"a": 1}), None, "as .parquet or .csv or .json or .npy"),
        (pickle.dumps({"a": 1}), ["text/*"], "as .csv"),
        (pickle.dumps({"a": 1}), ["image/*"], "as .png"),
        (pickle.dumps({"a": 1}), ["audio/wav"], "this profile allows audio/wav"),
        (b"%!PS-Adobe", None, "as .pdf or .png"),
    ],
)
async def test_a_withheld_file_is_told_of_formats_that_are_allowed(path, data, allowed, offered):
    profile = {"artifact_types": allowed} if allowed else {}
    file, _ = await admitted(path, "file", data, **profile)
    assert file.withheld.endswith(offered)
