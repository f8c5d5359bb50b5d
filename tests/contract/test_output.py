import base64
import json

import pytest

from tests.talks import CALLER, notices


async def test_a_flood_keeps_head_and_tail_and_tells_its_size(talk):
    result = await talk.ok("print('first'); print('x' * 50_000_000); print('last')")
    assert result.stdout.startswith("first\nxxx")
    assert result.stdout.endswith("xxx\nlast\n")
    assert len(result.stdout) <= 32 << 10
    assert "50,000,012" in result.text


async def test_an_endless_flood_ends_on_time(talk):
    result = await talk.run("while True: print('x' * 1000)", timeout=0.5)
    assert result.status == "timeout"
    assert len(result.stdout) <= 32 << 10


async def test_a_flood_of_displays_keeps_the_first_and_the_last(talk):
    result = await talk.ok("for n in range(5000): display({'text/plain': str(n)}, raw=True)")
    shown = [display["text/plain"] for display in result.displays]
    assert (len(shown), shown[0], shown[-1]) == (20, "0", "4999")
    assert "4,980" in result.text


async def test_a_huge_value_keeps_head_and_tail(talk):
    result = await talk.ok("'a' + 'x' * 20_000_000 + 'z'")
    assert result.value.startswith("'axx")
    assert result.value.endswith("xxz'")
    assert "20,000,004" in result.text


@pytest.mark.parametrize(
    ("code", "stdout"),
    [
        ("os.write(1, ('€' * 2000).encode())", "€" * 2000),
        ("for byte in '€'.encode(): os.write(1, bytes([byte])); time.sleep(0.01)", "€"),
        (r"os.write(1, b'a\xffb')", r"a\xffb"),
        ("ctypes.CDLL(None).printf(b'from C')", "from C"),
        (r"print('a\ud800b')", "a\\ud800b\n"),
        (r"print('a\0b')", "a\\x00b\n"),
        ("print(len('a\ud800b'))", "3\n"),
        (r"print('\x1b[31mred\x1b[0m')", "red\n"),
        (r"for n in range(500): print(f'\r{n}/499', end='')", "499/499"),
        (r"print('a\r\nb')", "a\nb\n"),
    ],
    ids=ascii,
)
async def test_any_bytes_become_valid_text(talk, code, stdout):
    assert (await talk.ok(code)).stdout == stdout


async def test_a_large_picture_arrives_without_a_notice(talk):
    result = await talk.ok(
        "import PIL.Image; PIL.Image.frombytes('L', (600, 600), os.urandom(360_000))"
    )
    assert (len(result.displays), result.notices) == (1, [])


async def test_a_progress_bar_collapses(talk):
    result = await talk.ok(
        "from tqdm.auto import tqdm\nfor _ in tqdm(range(500), mininterval=0): pass"
    )
    assert result.stderr.count("\n") == 1
    assert "500/500" in result.stderr
    assert result.notices == []


async def test_late_output_belongs_to_the_cell_that_is_running(talk):
    first = await talk.ok(
        "go = threading.Event()\n"
        "late = threading.Thread(target=lambda: go.wait() and print('late')); late.start()"
    )
    assert (first.stdout, notices(first)) == ("", ["threads_paused"])
    assert await talk.conversation.inspect(CALLER, "complete", "pri", 3) == ("denied", {})
    assert (await talk.ok("go.set(); late.join()")).stdout == "late\n"


async def test_json_is_strict(talk):
    result = await talk.ok("display({'application/json': {'v': float('nan')}}, raw=True)")
    assert json.dumps(result.displays, allow_nan=False) == '[{"application/json": {"v": "NaN"}}]'


async def test_an_ill_typed_bundle_is_dropped_and_the_rest_arrives(talk):
    result = await talk.ok("display({'text/plain': 5, 'image/png': '?'}, raw=True); print('rest')")
    assert (result.displays, result.stdout) == ([], "rest\n")
    assert "output_invalid" in notices(result)


async def test_a_traceback_is_plain_and_short(talk):
    await talk.ok("import pandas as pd; df = pd.DataFrame({'a': [1]})")
    result = await talk.run("df['no_such_column']")
    assert "df['no_such_column']" in result.text
    assert "KeyError: 'no_such_column'" in result.text
    assert "\x1b" not in result.text
    assert len(result.text) < 600


@pytest.mark.parametrize("magic", ["%%time", "%%capture"])
async def test_an_error_under_a_magic_is_this_cells(talk, magic):
    text = (await talk.run(f"{magic}\nx = 1\n1 / 0")).text
    assert "line 2" in text
    assert "earlier cell" not in text
    assert "get_ipython" not in text


async def test_clearing_and_updating_act_as_in_a_notebook(talk):
    result = await talk.ok(
        "from IPython.display import clear_output\n"
        "print('erased'); clear_output(wait=True)\n"
        "display('a', display_id=True).update('b'); print('after')"
    )
    assert (result.displays, result.stdout) == ([{"text/plain": "'b'"}], "after\n")
    assert "erased" in str((await talk.events())[-1].cleared)


async def test_prints_and_displays_keep_their_order(talk):
    result = await talk.ok("for n in range(0, 20, 2): print(n); display(n + 1)")
    assert result.text.split() == [str(n) for n in range(20)]


@pytest.mark.parametrize("code", ["len?", "help(len)", "%pinfo len"])
async def test_the_pager_gives_its_text(talk, code):
    assert "Return the number of items" in (await talk.ok(code)).text


async def test_formatters_of_stripped_types_never_run(talk):
    result = await talk.ok(
        "class Rich:\n"
        "    def _repr_html_(self): raise ValueError\n"
        "    def __repr__(self): return 'plain'\n"
        "Rich()"
    )
    assert (result.value, result.stderr) == ("plain", "")


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("from IPython.display import HTML; HTML('<b>bold</b><script>x</script>')", "bold"),
        ("import plotly.graph_objects as go; go.Figure(go.Bar(y=[1, 2])).show()", "bar (2 points)"),
    ],
)
async def test_rich_output_leaves_a_text_and_a_notice(talk, code, told):
    result = await talk.ok(code)
    assert told in result.text
    assert "<" not in result.text
    assert "output_removed" in notices(result)


@pytest.mark.parametrize(
    "code",
    [
        "plt.plot([1, 2])",
        "import matplotlib; matplotlib.use('Agg'); plt.plot([1, 2]); plt.show()",
        "%matplotlib inline\nplt.plot([1, 2]); plt.show()",
        "%config InlineBackend.figure_format = 'svg'\nplt.plot([1, 2]); plt.show()",
        "plt.figure().gca().plot([1]); plt.gcf().show()",
        "plt.title('请求书 合計 청구서');",
    ],
)
async def test_a_figure_arrives_once_as_png_without_warnings(talk, code):
    result = await talk.ok(f"import matplotlib.pyplot as plt\n{code}")
    (display,) = result.displays
    assert base64.b64decode(display["image/png"]).startswith(b"\x89PNG")
    assert result.stderr == ""
