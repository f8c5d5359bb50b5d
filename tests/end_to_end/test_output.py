import base64
import hashlib
import io
import json
import random
import re
from pathlib import Path

import pytest
from PIL import Image

from tests.end_to_end.chats import TIGHT, codes

ALLOWED = {"text/plain", "image/png", "image/jpeg", "application/json"}
REMOVED = [
    "text/html",
    "image/svg+xml",
    "application/javascript",
    "application/vnd.jupyter.widget-view+json",
    "application/pdf",
    "text/markdown",
    "text/latex",
    "image/gif",
    "x-new/type",
]
TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture
def tight(chat_in):
    return chat_in("tight")


def picture(format, side=8):
    file = io.BytesIO()
    Image.new("RGB", (side, side)).save(file, format)
    return base64.b64encode(file.getvalue()).decode()


def test_other_types_go_from_displays_updates_and_metadata_and_leave_their_hash(chat):
    events, result = chat.stream(
        f"rich = dict.fromkeys({REMOVED}, 'hid' + 'ing')\n"
        "shown = display({'text/plain': 'a', **rich}, raw=True, metadata=rich, display_id=True)\n"
        "shown.update({'text/plain': 'b', **rich}, raw=True, metadata=rich)"
    )
    assert (result.displays, codes(result)) == ([{"text/plain": "b"}], ["output_removed"])
    assert [event["msg_type"] for event in events] == ["display_data", "update_display_data"]
    assert "hiding" not in json.dumps(events) + result.model_dump_json() + chat.notebook()
    facts = {"size": 6, "sha256": hashlib.sha256(b"hiding").hexdigest()}
    (finished,) = chat.recorded("cell_finished", result)
    assert finished["removed"] == [{"media_type": kind, **facts} for kind in REMOVED] * 2


def test_a_picture_passes_by_its_content_and_its_pixels(tight):
    good = [{"image/png": picture("PNG")}, {"image/jpeg": picture("JPEG")}]
    bad = [{"image/png": picture("JPEG")}, {"image/png": picture("PNG", 101)}]
    result = tight.ok(f"for bundle in {bad + good}: display(bundle, raw=True)")
    assert result.displays == good
    assert "not a valid picture" in result.text and "more than 10,000 pixels" in result.text


def test_each_text_has_its_own_cap_and_keeps_both_ends(tight):
    result = tight.run(
        "import sys\ntext = 'head' + '€' * 400 + 'tail'\n"
        "print(text); print(text, file=sys.stderr); raise ValueError(text)"
    )
    value = tight.ok("text")
    error = result.error
    for shown, cap in [
        (result.stdout, TIGHT["stdout_bytes"]),
        (result.stderr, TIGHT["stderr_bytes"]),
        (value.value, TIGHT["value_bytes"]),
        (error.name + error.message + error.traceback, TIGHT["error_bytes"]),
    ]:
        assert cap / 2 < len(shown.encode()) <= cap
        assert re.search("head€+\n.*cut here.*\n€+tail", shown)
    assert set(codes(result)) == {"stdout_truncated", "stderr_truncated", "error_truncated"}
    assert codes(value) == ["value_truncated"]
    assert "stdout had 1,209 bytes" in result.text


def test_the_first_and_last_displays_stay(tight):
    result = tight.ok("for n in range(100): display(n)")
    assert [each["text/plain"] for each in result.displays] == ["0", "1", "98", "99"]
    assert "96 of 100 displays" in result.text


def test_an_oversized_message_is_dropped_and_its_neighbours_arrive(tight):
    result = tight.ok("print('a'); display({'application/json': ['x' * 40_000]}, raw=True); 'b'")
    assert (result.stdout, result.displays, result.value) == ("a\n", [], "'b'")
    assert codes(result) == ["message_too_large"]


def memory(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


@pytest.mark.parametrize(
    ("code", "timeout", "status"),
    [("print('x' * 200_000_000)", None, "ok"), ("while True: print('x' * 999)", 0.5, "timeout")],
)
def test_a_flood_leaves_the_gateways_memory_flat(chat, code, timeout, status):
    chat.ok("print(1)")
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's peak
    before = memory("VmRSS")
    result = chat.run(code, timeout=timeout)
    assert memory("VmHWM") - before < 20 << 20
    assert (result.status, codes(result)) == (status, ["stdout_truncated"])


def test_no_mix_of_outputs_passes_a_cap_or_the_allow_list_or_spoils_the_notebook(tight):
    chance = random.Random(7)
    pieces = [b"a", b"\n", b"\r", b"\0", b"\xff", b"\x1b[31m", "€".encode(), b"line\n" * 99]

    def text():
        return b"".join(chance.choices(pieces, k=chance.randrange(20)))

    def bundle():
        values = [text().decode(errors="surrogateescape"), 5, picture("PNG"), {"a": [None]}]
        return {kind: chance.choice(values) for kind in chance.sample(sorted(ALLOWED) + REMOVED, 4)}

    steps = [
        lambda: f"for part in chunks({text()}, {chance.randrange(1, 99)}): os.write(1, part)",
        lambda: f"os.write(2, {text()})",
        lambda: f"display({bundle()}, raw=True, display_id='d', update={chance.random() < 0.5})",
        lambda: f"clear_output(wait={chance.random() < 0.5})",
    ]
    scripts = [
        "\n".join(step() for step in chance.choices(steps, [3, 2, 4, 1], k=12)) for _ in range(20)
    ]
    tight.upload("scripts.json", json.dumps(scripts))
    tight.ok(
        "import json, os; from IPython.display import clear_output\n"
        "def chunks(data, size): return [data[n : n + size] for n in range(0, len(data), size)]"
    )
    for number in range(len(scripts)):
        events, result = tight.stream(f"exec(json.load(open('/inputs/scripts.json'))[{number}])")
        assert result.status == "ok", result.text
        contents = [event["content"] for event in events]
        for name in ("stdout", "stderr"):
            live = "".join(each["text"] for each in contents if each.get("name") == name)
            for shown in (live, getattr(result, name)):
                assert len(shown.encode()) <= TIGHT[f"{name}_bytes"]
                assert shown.replace("\n", "").isprintable()
        assert len(result.displays) <= TIGHT["displays"]
        bundles = result.displays + [each.get("data", {}) for each in contents]
        assert set().union(*bundles) <= ALLOWED
    cells = json.loads(tight.notebook())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert {kind for output in outputs for kind in output.get("data", {})} <= ALLOWED


def test_a_frame_shows_its_shape_and_all_its_columns(chat):
    result = chat.ok(
        "import pandas as pd\npd.DataFrame(0, range(500), [f'c{n}' for n in range(30)])"
    )
    assert "[500 rows x 30 columns]" in result.text and "c14, c15" in result.text
    assert len(result.text) < 3000 and not result.notices


@pytest.mark.parametrize("use", ["df['cost']", "df[['a', 'cost']]", "df.groupby('cost').sum()"])
def test_a_wrong_column_takes_few_words(chat, use):
    text = chat.run(f"import pandas as pd\ndf = pd.DataFrame({{'a': [1]}})\n{use}").text
    assert len(text) < 600
    assert all(part in text for part in (use, "KeyError", "Hint: No such column"))


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("open('一月.csv')", "open it as '/inputs/一月.csv'"),
        ("import pandas as pd; pd.read_excel('/mnt/data/一月.csv')", "as '/inputs/一月.csv'"),
        ("import numpy as np; np.loadtxt('一月.csv')", "as '/inputs/一月.csv'"),
        ("open('/inputs/一月.xlsx')", "Uploaded files: '/inputs/一月.csv'"),
        ("open('/inputs/new', 'w')", "Write files under /outputs"),
        ("import os; os.fork()", "starts no other processes"),
        ("import multiprocessing; multiprocessing.Pool(2)", "starts no other processes"),
        ("import torch", "Installed packages include pandas"),
        ("```python\nprint(1)\n```", "without Markdown fences"),
    ],
)
def test_a_common_slip_gets_a_hint(chat, code, hint):
    if not chat.listed("inputs"):
        chat.upload("一月.csv", "a\n1\n")
    result = chat.run(code)
    assert result.status == "error" and hint in result.text.partition("\nHint: ")[2], result.text


def test_a_seaborn_chart_is_a_png_and_the_text_lists_it_and_its_file(chat):
    result = chat.ok(
        "import seaborn as sns\nsns.set_theme()\n"
        "axes = sns.barplot(x=['请求书', 'ごうけい', '합계'], y=[1, 2, 3])\n"
        "axes.figure.savefig('bars.png')"
    )
    (display,) = result.displays
    assert Image.open(io.BytesIO(base64.b64decode(display["image/png"]))).width > 300
    assert result.stderr == ""  # a missing glyph is a warning
    assert "[Display 1: image/png]" in result.text and "bars.png (image/png" in result.text


def test_a_plotly_figure_is_a_description_and_an_artifact(chat):
    result = chat.ok("import plotly.express as px\npx.bar(x=['a', 'b'], y=[1, 2], title='Sales')")
    assert "'Sales'" in result.text and "bar (2 points)" in result.text and len(result.text) < 600
    (artifact,) = result.artifacts
    assert chat.download(artifact.name).json()["data"][0]["x"] == ["a", "b"]


@pytest.mark.parametrize(
    "code",
    [
        "for c in secret + '\\n': print(c, end='', flush=True); time.sleep(0.001)",
        "print(secret[:7], end=''); display(1); print(secret[7:])",
        "print(secret[:7] + '\\x1b[0m' + secret[7:], file=sys.stderr)",
        "secret",
        "display({'application/json': {secret: [secret]}}, raw=True)",
        "raise ValueError(secret)",
        "print(secret); display(secret); clear_output()",
    ],
)
def test_a_secret_is_masked_in_the_events_the_result_and_the_notebook(chat, code):
    for secret in (TOKEN, "EMP-004211"):
        events, result = chat.stream(
            "import sys, time; from IPython.display import clear_output\n"
            f"secret = {secret[::-1]!r}[::-1]\n{code}"
        )
        assert "redacted" in codes(result)
        seen = json.dumps(events) + result.model_dump_json()
        seen += json.dumps(chat.recorded("cell_finished", result))
        assert secret[:7] not in seen and secret not in chat.notebook()


@pytest.mark.parametrize(
    "rest", ["print(key)", "print(key", "import subprocess; subprocess.run([])"]
)
def test_a_secret_in_the_code_is_told_to_the_caller_and_the_reviewer(chat, rest):
    for secret in (TOKEN, "EMP-004211"):
        told_before = chat.notebook().count("Notice: The code holds")
        result = chat.run(f"# a call\nkey = {secret!r}\n{rest}")
        assert "secret_in_code" in codes(result) and "first on line 2" in result.text
        assert chat.notebook().count("Notice: The code holds") > told_before
    assert codes(chat.run("key = None")) == []
