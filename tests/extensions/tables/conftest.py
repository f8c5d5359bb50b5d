import json

import openpyxl
import pytest
from pydantic import TypeAdapter

from kernelgateway.policy.operations import Operation, code_for
from kernelgateway_ipython.tables import operations


@pytest.fixture
def upload(tmp_path, monkeypatch):
    """Saves an input from text, bytes or {sheet: rows}, and gives its path."""
    inputs, outputs = tmp_path / "inputs", tmp_path / "outputs"
    inputs.mkdir()
    outputs.mkdir()
    monkeypatch.setattr(operations, "INPUTS", inputs)
    monkeypatch.chdir(outputs)

    def save(content, name="t.csv"):
        path = inputs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            book = openpyxl.Workbook()
            book.remove(book.active)
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            book.save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


@pytest.fixture
def operate(upload, capsys):
    """Runs the cell that the gateway makes for an operation, and gives what it printed."""

    def run(operation, input="t.csv", **arguments):
        request = {"operation": operation, "input": input, **arguments}
        exec(code_for(TypeAdapter(Operation).validate_python(request)), {})
        printed = capsys.readouterr().out
        assert len(printed.encode()) < 16 * 1024
        return json.loads(printed)

    return run
