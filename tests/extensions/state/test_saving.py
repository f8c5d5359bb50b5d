"""The serialiser alone, with a new `__main__` standing for each kernel."""

import io
import os
import pickle
import sys
import time
import types
from unittest import mock

import pytest

from kernelgateway_ipython.state import (
    folders,
    loading,
    namespace,
    native,
    reducers,
    saving,
    settings,
)
from kernelgateway_ipython.state.native import AGAIN


@pytest.fixture(autouse=True)
def _without_settings(monkeypatch):
    """They are the test runner's here. The contract tests cover them in a sandbox."""
    monkeypatch.setattr(settings, "before_variables", dict)
    monkeypatch.setattr(settings, "after_variables", dict)
    monkeypatch.setattr(native, "TESTED", {*native.TESTED, "__main__.Fussy"})
    monkeypatch.setattr(folders, "listing", lambda _: ([], {}))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])


def new_main():
    sys.modules["__main__"] = types.ModuleType("__main__")
    return vars(sys.modules["__main__"])


class File(io.BytesIO):
    def end_part(self, least_bytes=0):
        pass


def saved(code, limit=1 << 30, seconds=300):
    values, file = new_main(), File()
    exec(code, values)
    variables = {name: value for name, value in values.items() if not name.startswith("__")}
    unsaved = saving.save(variables, file, limit, seconds)
    return file.getvalue(), unsaved


def loaded(state):
    values = new_main()
    # A new kernel knows none of the old one's classes.
    with mock.patch.dict("cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID", clear=True):
        variables, failures, _ = loading.load(lambda: io.BytesIO(state))
    values.update(variables)
    return values, failures


def names(values):
    return {name for name in values if not name.startswith("__")}


# With this class on the tested list, its own hook runs in a load.
FUSSY = "class Fussy:\n def __setstate__(self, state): "
ARRAYS = "import numpy as np, pandas as pd\n"
# What a cell made, and what must hold after it is saved and loaded.
ROUND_TRIPS = {
    "shared objects": ("a = [1]; b = {'k': a}; a.append(b)", "assert b['k'] is a and a[1] is b"),
    "live globals": (
        "rate = 1\ndef f(): return rate\ndef g():\n global rate; rate += 1\nh = [lambda: rate]",
        "rate = 5; g(); assert f() == h[0]() == rate == 6",
    ),
    "closures": (
        "def make():\n n = 0\n def up():\n  nonlocal n; n += 1\n"
        " def down(k): return down(k - 1) if k else n\n return up, down\nup, down = make(); up()",
        "up(); assert down(3) == 2",
    ),
    "classes": (
        "import dataclasses, enum, collections, functools\nrate = 1\n"
        "class Kind(enum.Enum): A = 1\nPair = collections.namedtuple('Pair', 'a b')\n"
        "@dataclasses.dataclass\nclass Row:\n kind: Kind\n def f(self): return rate\n"
        "class Sub(Row):\n def f(self): return super().f() + 1\n"
        " @functools.cached_property\n def g(self): return rate\nrow = Sub(Kind.A); p = Pair(1, 2)",
        "rate = 2; assert type(row) is Sub and isinstance(row, Row) and row.kind is Kind.A\n"
        "assert (row.f(), row.g, type(p)) == (3, 2, Pair) and dataclasses.asdict(row)['kind']",
    ),
    "a cached function": (
        "import functools\n@functools.cache\n"
        "def fib(n): return fib(n-1) + fib(n-2) if n > 1 else n",
        "assert fib(80) == 23416728348467685",
    ),
    "an openpyxl workbook": (
        "import io, openpyxl\nbook = openpyxl.Workbook(); sheet = book.active\n"
        "sheet.append(['a']); sheet.append([1]); sheet.column_dimensions['A'].width = 9\n"
        "sheet.add_table(openpyxl.worksheet.table.Table(displayName='T', ref='A1:A2'))",
        "sheet.column_dimensions['B'].width = 20; book.save(file := io.BytesIO())\n"
        "read = openpyxl.load_workbook(file).active; assert read.tables['T'].ref == 'A1:A2'\n"
        "assert [read.column_dimensions[name].width for name in 'AB'] == [9, 20]",
    ),
    "subclasses of dict": (
        "import collections as c\nclass Tally(c.Counter): __slots__ = ('title',)\n"
        "class Groups(c.defaultdict):\n def __init__(self): super().__init__(list)\n"
        "class Doubled(c.OrderedDict):\n"
        " def __setitem__(self, key, n): super().__setitem__(key, 2 * n)\n"
        "t = Tally('aa'); t.title = 'x'; g = Groups(); g[1].append(g); g.note = t\n"
        "d = Doubled(a=1, b=2); d.move_to_end('a')",
        "assert (t['a'], t.title, g[2]) == (2, 'x', []) and g[1][0] is g and g.note is t\n"
        "assert list(d.items()) == [('b', 4), ('a', 2)]",
    ),
    "exceptions": (
        "class Bad(ValueError):\n def __init__(self, n): super().__init__(f'row {n}'); self.n = n\n"
        "class Gone(OSError): pass\nbad, gone = Bad(1), Gone(2, 'gone', 'a.csv')",
        "assert (str(bad), bad.n, gone.errno, gone.filename) == ('row 1', 1, 2, 'a.csv')",
    ),
    "views of a dict": (
        "d = {1: 2}; keys, values, items = d.keys(), d.values(), d.items()",
        "d[3] = 4; assert [*keys, *values, *items] == [1, 3, 2, 4, (1, 2), (3, 4)]",
    ),
    "a closed file": (
        "import os\nwith open(os.devnull, 'w') as f: pass",
        "assert (f.closed, f.name, f.mode) == (True, os.devnull, 'w')",
    ),
    "views": (
        ARRAYS + "a = np.arange(12.).reshape(3, 4); v = a[::-1, 1]; t = a.T\n"
        "o = np.array([[1], 'b', None], object); w = o[1:]",
        "v[0] = -1; w[0] = 'c'; assert a[2, 1] == t[1, 2] == -1 and list(o) == [[1], 'c', None]",
    ),
    "masked arrays": (
        ARRAYS + "a = np.arange(4.); m = np.ma.array(a, mask=[0, 1, 0, 0], fill_value=9)\n"
        "part = m[1:]; own = m.copy().harden_mask(); data = own.data; nothing = np.ma.masked\n"
        "o = np.ma.array([[1], 'b'], object, mask=[0, 1]).copy(); bare = np.ma.array([1, 2])",
        "a[0] = 5; part[1] = np.ma.masked; data[3] = 7; own[1] = 1\n"
        "assert m.filled().tolist() == [5, 9, 9, 3] and own.tolist() == [0, None, 2, 7]\n"
        "assert nothing is np.ma.masked and o.tolist() == [[1], None]\n"
        "assert bare.mask is np.ma.nomask; bare[0] = nothing; assert bare.sum() == 2",
    ),
    "other subclasses of ndarray": (
        ARRAYS
        + "class Metres(np.ndarray): pass\na = np.zeros(2); m = a.view(Metres); m.note = [m]\n"
        "r = np.rec.fromrecords([(1, 'a'), (2, None)], names='n,o'); n, o = r.n, r.o",
        "m[0] = n[0] = o[1] = 4; assert a[0] == r[0].n == r[1].o == 4\n"
        "assert type(m) is Metres and m.note[0] is m",
    ),
    "views from stride_tricks": (
        ARRAYS + "from numpy.lib.stride_tricks import as_strided, sliding_window_view\n"
        "a = np.arange(6); w = sliding_window_view(a[1:], 2); s = as_strided(a, (3,), (16,))[1:]",
        "s[0] = 9; assert a[2] == w[0, 1] == w[1, 0] == 9 and not w.flags.writeable",
    ),
    "a view of an array with its axes in another order": (
        ARRAYS + "a = np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2) + 0; v = a[1]",
        "assert v[1, 2] == 18; v[1, 2] = -1; assert a[1, 1, 2] == -1",
    ),
    "a slice of variable-width text": (
        ARRAYS + "a = np.array(list('abcde'), 'T'); v = a[3:0:-2]",
        "v[1] = 'x' * 99; assert list(v) == ['d', a[1]]",
    ),
    "kinds of array": (
        ARRAYS + "def make(): return [np.asfortranarray(np.arange(6).reshape(2, 3)), np.array(3),"
        " np.zeros(0), np.array(['2020-01-01'], 'M8[s]'), np.ones(2, 'i4,U3'), np.ones(3, '>i2'),"
        " np.array(['a', 'bc'], 'T')[1:], np.broadcast_to(np.arange(2), (2, 2)),"
        " np.arange(24).reshape(2, 3, 4).transpose(1, 0, 2) + 1, np.frombuffer(b'ab', 'u1')]\n"
        "made = make()",
        "for a, b in zip(made, make()): np.testing.assert_array_equal(a, b, strict=True)\n"
        "assert [a.flags.writeable for a in made] == [a.flags.writeable for a in make()]",
    ),
    "copy on write": (
        ARRAYS + "def make(): return pd.DataFrame({'a': [1., 2], 'b': ['x', 'y'],"
        " 'c': pd.array([1, None]), 'd': pd.to_datetime(['2020', '2021']),"
        " 'e': pd.Categorical([3, 4])})\n"
        "df = make(); same = df.copy(deep=False); a = df.a; by_a = df.set_index('a'); top = df[:1]",
        "df.iloc[0] = df.iloc[1]; assert df.a[0] == 2 and df.b[0] == 'y'\n"
        "assert same.equals(make()) and a[0] == by_a.index[0] == 1 and top.equals(make()[:1])\n"
        "same.iloc[0, 0] = 7; assert a[0] == top.a[0] == 1",
    ),
    "attributes of a table": (
        ARRAYS + "df = pd.DataFrame({'a': [1]}); df.name = 'sales'; df.info = 'x'; a = df.a\n"
        "own = pd.Series([1], name='n'); own.unit = 'm'; own.attrs['k'] = 1",
        "assert (df.name, df.info, own.unit) == ('sales', 'x', 'm')\n"
        "assert (own.name, own.attrs) == ('n', {'k': 1}); df.iloc[0, 0] = 2; assert a[0] == 1",
    ),
    "a dict that is its own attributes": (
        "class AttrDict(dict):\n def __init__(self, **given): self.__dict__ = self; self |= given\n"
        "class Early(dict):\n def __new__(cls):\n"
        "  self = super().__new__(cls); self.__dict__ = self; return self\n"
        "d, empty, early = AttrDict(a=1), AttrDict(), Early()",
        "d.b = empty.b = early.b = 2; d['a'] += 2\n"
        "assert (d.a, d['b'], empty, early) == (3, 2, {'b': 2}, {'b': 2})",
    ),
    "the global random generators": (
        "import random, numpy as np\nfrom numpy.random import rand\n"
        "from random import randint, random as unit\nown = random.Random(1)",
        "def draw(): random.seed(1); np.random.seed(1); return rand(), randint(0, 9**9), unit()\n"
        "assert draw() == draw() and own.random() == random.Random(1).random()",
    ),
    "other global objects of libraries": (
        "from matplotlib import rcParams\nfrom os import environ\nfrom pandas import options",
        "import matplotlib, os, pandas\n"
        "assert rcParams is matplotlib.rcParams and environ is os.environ\n"
        "assert options is pandas.options",
    ),
    "a dataclass to derive from": (
        "import dataclasses as d\n@d.dataclass\nclass Base:\n a: int\n"
        " b: list = d.field(default_factory=list)\n c: int = 3",
        "@d.dataclass\nclass Sub(Base): e: int = 4\n"
        "assert d.astuple(Sub(1)) == (1, [], 3, 4) and d.fields(Sub)[0].default is d.MISSING",
    ),
    "attributes and aliases of an enum's members": (
        "import enum\nheld = []\nclass Planet(enum.Enum):\n"
        " EARTH = 5, 6; HOME = 5, 6; MARS = 1, 2\n"
        " def __init__(self, mass, radius): self.mass = mass\n"
        "class Labelled(int, enum.Enum):\n def __new__(cls, n, label):\n"
        "  self = int.__new__(cls, n); self._value_ = label; self.twice = 2 * n; return self\n"
        "class Level(Labelled): LOW = 1, 'low'\n"
        "Planet.MARS.near = {Planet.EARTH: {Planet.MARS}}; held += [Planet.MARS, Level.LOW]",
        "assert Planet.HOME is Planet['HOME'] is Planet((5, 6)) is Planet.EARTH\n"
        "assert [p.mass for p in Planet] == [5, 1] and held[0] is Planet.MARS\n"
        "assert Planet.MARS.near == {Planet.EARTH: {Planet.MARS}}\n"
        "assert held[1] is Level('low') and (Level.LOW + 0, Level.LOW.twice) == (1, 2)",
    ),
    "kinds of enum": (
        "import datetime, enum\nclass Mode(enum.IntFlag): NONE = 0; R = 1; W = 2; RW = 3; X = 4\n"
        "class Word(enum.StrEnum): A = enum.auto(); value = 'v'\nMade = enum.Enum('Made', 'a b')\n"
        "class Day(datetime.date, enum.Enum): ONE = 2020, 1, 2\n"
        "class Row(list, enum.Enum): A = [1]\nboth = Mode.R | Mode.X\n"
        "def hidden():\n class Local(enum.Enum): A = 1; B = 1\n return Local.A\nlocal = hidden()",
        "assert both is Mode(5) and Mode.RW is Mode.R | Mode.W and ~both is Mode.W\n"
        "assert list(Mode) == [1, 2, 4] and Mode['NONE'] == 0 and Made(2).name == 'b'\n"
        "assert (f'{Word.A}', Word.A.value, Word.value, Day.ONE.day) == ('a', 'a', 'v', 2)\n"
        "assert Row.A == [1] and type(local).B is local",
    ),
    "methods that use globals while they load": (
        "held = []; import math\nrates = {'a': 2}\nclass Key:\n"
        " def __hash__(self): return math.floor(half(SIZE))\n"
        "class Priced:\n def __setstate__(self, state): raise ValueError\n"
        "def half(n): return n / 2\nSIZE = 8; held.append({Key()}); p = Priced(); p.k = 'a'",
        "assert [hash(key) for key in held[0]] == [4] and p.k == 'a'\n"
        "assert [n for n in globals() if n[0] != '_'][:3] == ['held', 'math', 'rates']",
    ),
    "what making a class or an object did is not done again": (
        "log, kinds = [], []\nclass Meta(type):\n"
        " def __init__(cls, *given): log.append('meta')\nclass Base(metaclass=Meta):\n"
        " def __init_subclass__(cls): log.append('sub'); kinds.append(cls)\n"
        " def __new__(cls): log.append('new'); return super().__new__(cls)\n"
        "class Sub(Base): pass\nclass Twice(int):\n"
        " def __new__(cls, n): log.append(n); return super().__new__(cls, 2 * n)\n"
        "class Borg:\n shared = {}\n def __new__(cls):\n"
        "  self = super().__new__(cls); self.__dict__ = cls.shared; return self\n"
        "one, four, borg = Sub(), Twice(2), Borg(); one.me = one",
        "assert log == ['meta', 'sub', 'meta', 'new', 2] and kinds == [Sub]\n"
        "class Later(Base): pass\nLater(); borg.n = 1\n"
        "assert log[5:] == ['sub', 'meta', 'new'] and one.me is one and (four, Borg().n) == (4, 1)",
    ),
}


@pytest.mark.parametrize("case", ROUND_TRIPS)
@pytest.mark.parametrize("slowly", [False, True])
def test_what_comes_back_behaves_as_it_did(case, slowly, monkeypatch):
    if slowly:
        monkeypatch.setattr(loading, "_QuickUnpickler", loading._CarefulUnpickler)
    made, check = ROUND_TRIPS[case]
    state, unsaved = saved(made)
    values, failures = loaded(state)
    assert unsaved == failures == {}
    exec(check, values)


def test_what_would_come_back_as_a_copy_that_writes_nowhere_is_named(tmp_path):
    path = repr(str(tmp_path / "data"))
    _, unsaved = saved(
        f"import numpy as np; mapped = np.memmap({path}, 'u1', 'w+', shape=3)\n"
        f"part, to_read = np.asarray(mapped)[1:], np.memmap({path}, 'u1', 'r')\n"
        "view = memoryview(bytearray(2))[1:]"
    )
    assert unsaved.keys() == {"mapped", "part", "view"}


def test_tables_that_share_their_columns_are_saved_once():
    table = ARRAYS + "df = pd.DataFrame({'a': np.arange(1e5), 'b': ['some text'] * 100_000})\n"
    one, _ = saved(table)
    ten, _ = saved(table + "more = [df.rename(columns={'a': n})[n:] for n in range(9)]")
    assert len(ten) < 1.02 * len(one)


def test_what_cannot_be_pickled_is_named_with_what_holds_it_and_is_unharmed():
    state, unsaved = saved(
        "import io, sqlite3\nrows = [1]; numbers = (n for n in [1, 2]); both = [rows, numbers]\n"
        "db = sqlite3.connect(':memory:'); rest = db.execute('VALUES (1), (2)')\n"
        "text = io.TextIOWrapper(io.BytesIO(b'a')); last = rows"
    )
    old = sys.modules["__main__"]
    assert unsaved.keys() == {"numbers", "both", "rest", "text"}
    assert "generator" in unsaved["both"]
    assert (list(old.numbers), old.text.read()) == ([1, 2], "a")
    old.db.close()
    values, _ = loaded(state)
    assert names(values) == {"io", "sqlite3", "db", "rows", "last"}
    values["db"].close()
    assert values["last"] is values["rows"]


def test_the_largest_variables_go_until_the_rest_fits():
    code = (
        "huge = b'h' * 200_000; large = b'l' * 70_000; alias = large; fair = b'f' * 50_000; n = 1"
    )
    state, unsaved = saved(code, limit=100_000)
    assert unsaved.keys() == {"huge", "large", "alias"}
    assert "100,000 bytes" in unsaved["alias"]
    assert names(loaded(state)[0]) == {"fair", "n"}


def test_what_fails_to_load_takes_only_what_holds_it_along(monkeypatch):
    library = types.ModuleType("a_library")
    exec("class Model: pass", vars(library))
    monkeypatch.setitem(sys.modules, "a_library", library)
    state, _ = saved(
        "import a_library, fractions\nrows = [1]\n"
        f"{FUSSY}raise SystemExit('no')\n"
        "model = a_library.Model(); model.parts = [rows, fractions.Fraction(1, 2), 'some words']\n"
        "model.parts.append(model); parts = model.parts; fussy = Fussy(); fussy.x = 1\n"
        "holder = {'k': fussy}; after = [rows, fractions.Fraction(1, 3), 'some words']"
    )
    del sys.modules["a_library"]
    values, failures = loaded(state)
    assert failures.keys() == {"a_library", "model", "parts", "fussy", "holder"}
    assert "No module named 'a_library'" in failures["parts"]
    assert names(values) == {"fractions", "rows", "Fussy", "after"}
    assert values["after"] == [[1], values["fractions"].Fraction(1, 3), "some words"]
    assert values["after"][0] is values["rows"]


def test_a_sound_part_of_what_failed_is_still_loaded_for_others():
    state, _ = saved(
        f"{FUSSY}raise ValueError\n"
        "fussy = Fussy(); fussy.rows = [[1]]; fussy.child = {'parent': (fussy,)}\n"
        "def hidden():\n def f(): return part\n part = Fussy(); part.x = 1; return f\n"
        "both = [hidden(), fussy.rows]; rows = fussy.rows; child = fussy.child; f = both[0]"
    )
    values, failures = loaded(state)
    assert (failures.keys(), values["rows"]) == ({"fussy", "both", "child", "f"}, [[1]])


def test_code_from_another_python_is_never_run(monkeypatch):
    state, _ = saved("def f(): pass\nclass C:\n def m(self): pass\nc = C(); n = 1")
    monkeypatch.setattr(reducers.importlib.util, "MAGIC_NUMBER", b"else")
    values, failures = loaded(state)
    assert (failures.keys(), names(values)) == ({"f", "C", "c"}, {"n"})
    assert "another version of Python" in failures["c"]


def test_a_view_that_cannot_stay_one_is_named():
    state, unsaved = saved(ARRAYS + "words = np.array(['a', 'b'], 'T'); column = words[:, None]")
    assert unsaved == {"column": "it is a view that would come back as a copy. " + AGAIN}
    assert list(loaded(state)[0]["words"]) == ["a", "b"]


def test_a_name_for_the_environment_does_not_save_its_content(monkeypatch):
    monkeypatch.setenv("A_TOKEN", "not for the state")
    state, unsaved = saved("from os import environ, environb\nget = environ.get")
    assert unsaved == {}
    assert b"not for the state" not in state


def test_the_time_zone_takes_effect():
    try:
        with mock.patch.dict(os.environ):
            settings._set_environment({"TZ": "XYZ-9"})
            assert time.localtime(0).tm_hour == 9
    finally:
        time.tzset()


def test_no_name_that_failed_or_is_left_out_survives_a_load(monkeypatch):
    state, _ = saved(
        f"stale = own = count = 1\n{FUSSY}\n"
        "  global fussy, stray, count; fussy = stray = self; count += stale; raise ValueError\n"
        "fussy = Fussy(); fussy.x = 1"
    )
    monkeypatch.setattr(namespace, "_Download", lambda: io.BytesIO(state))
    monkeypatch.setattr(settings, "first_environment", {})
    monkeypatch.setattr(namespace.remarks, "take", dict)
    values = new_main()
    values["own"] = "the kernel's"
    reply = namespace.Namespace(values).load(["stale", "own"], len(state), None)
    assert reply["missing"] == {"fussy": "it could not be loaded (ValueError). " + AGAIN}
    assert names(values) == {"own", "count", "Fussy"}
    assert (values["own"], values["count"]) == ("the kernel's", 1)


def test_a_state_that_fails_as_a_whole_binds_nothing():
    state, _ = saved("a = 1; b = [2]")
    with pytest.raises((IndexError, EOFError, pickle.UnpicklingError)):
        loaded(state[:-3])
    assert names(vars(sys.modules["__main__"])) == set()
