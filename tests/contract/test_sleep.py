from tests.talks import CALLER, Talk, notices

ANALYSIS = """
import decimal, duckdb, os, random, warnings, xml.dom.minidom
import matplotlib.pyplot as plt, numpy as np, pandas as pd
from sklearn.linear_model import LinearRegression

df = pd.DataFrame({'x': np.arange(300_000.), 'name': 'a'}).assign(y=lambda t: 2 * t.x)
model = LinearRegression().fit(df[['x']], df.y)
figure, axes = plt.subplots(); axes.plot([1, 2]); axes.set_title('Sales'); plt.close()
rate, tables = 1, {'all': df}
def total(): return df.y.sum() * rate
def fail(): raise ValueError('on purpose')
class Row:
    def price(self): return rate
row = Row()

pd.set_option('display.max_rows', 7); plt.style.use('ggplot'); np.set_printoptions(precision=2)
warnings.simplefilter('error', BytesWarning); decimal.getcontext().prec = 5
os.environ['MINE'] = '1'; del os.environ['HOME']; os.mkdir('reports'); os.chdir('reports')
random.seed(1); np.random.seed(1)
"""
AFTERWARDS = """
rate = 2
assert tables['all'] is df and total() == 4 * df.x.sum()
assert round(model.coef_[0], 6) == 2 and isinstance(row, Row) and row.price() == 2
assert xml.dom.minidom.parseString('<a/>') and axes.figure is figure
assert (pd.options.display.max_rows, plt.rcParams['axes.grid']) == (7, True)
assert (str(np.array([1 / 3])), str(decimal.Decimal(1) / 3)) == ('[0.33]', '0.33333')
assert any(each[::2] == ('error', BytesWarning, 0) for each in warnings.filters)
assert (os.environ['MINE'], os.getenv('HOME'), os.getcwd()) == ('1', None, '/outputs/reports')
assert random.random() == random.Random(1).random()
assert np.random.rand() == np.random.RandomState(1).rand()
figure
"""


async def test_an_analysis_sleeps_and_wakes_whole(core):
    async with await Talk.start(core, "patient") as talk:
        await talk.ok(ANALYSIS)
        await talk.conversation.suspend()
        assert talk.supervisor is None
        result = await talk.ok(AFTERWARDS)
        assert (result.variables, notices(result)) == ("restored", []), result.text
        assert "image/png" in result.displays[0]
        result = await talk.run("fail()")
        assert result.variables == "kept"
        assert "raise ValueError('on purpose')" in result.error.traceback


async def test_a_kill_that_is_not_rolled_back_falls_back_to_the_saved_state(core):
    async with await Talk.start(core, "no_rollback") as talk:
        await talk.ok("rows = [1]")
        await talk.conversation.suspend()
        for code, status in [("os._exit(1)", "crashed"), ("b'x' * (2 << 30)", "out_of_memory")]:
            result = await talk.run(f"import os; rows.append(2); {code}")
            assert (result.status, result.variables) == (status, "restored"), result.text
            assert "They are as before this cell." in result.text
        result = await talk.ok("rows, 'os' in dir()")
        assert (result.value, result.variables) == ("([1], False)", "kept")


async def test_what_a_request_for_help_changes_is_saved(core):
    async with await Talk.start(core) as talk:
        await talk.ok("seen = []\nclass Nosy:\n def __repr__(self): seen.append(1); return ''")
        await talk.ok("nosy = Nosy()")
        await talk.conversation.suspend()
        status, _ = await talk.conversation.inspect(CALLER, "inspect", "nosy", 4)
        await talk.conversation.suspend()
        result = await talk.ok("bool(seen)")
        assert (status, result.value, result.variables) == ("ok", "True", "restored")
