"""Three analyses as a model writes them, each timed from a new conversation to its last result."""

import functools
import io
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tests.benchmarks.kernels import Kernel

ROWS = 10_000


@dataclass(frozen=True)
class Analysis:
    file: str
    cells: tuple[str, ...]
    pictures: int


SALES = Analysis(
    "sales.csv",
    (
        """import pandas as pd
df = pd.read_csv(PATH, parse_dates=["date"])
print(df.shape, df.isna().sum().sum())""",
        """by_region = df.groupby("region")["revenue"].agg(["sum", "mean", "count"]).round(2)
print(by_region.to_csv())""",
        """import matplotlib.pyplot as plt
monthly = df.groupby(df["date"].dt.month)["revenue"].sum()
plt.plot(monthly.index, monthly.values, marker="o")
plt.title("Revenue by month"); plt.xlabel("Month"); plt.ylabel("Revenue")
plt.show()""",
        """import seaborn as sns
sns.boxplot(data=df, x="region", y="revenue")
plt.show()""",
        """from scipy import stats
north, south = (df.loc[df.region == name, "revenue"] for name in ("North", "South"))
print(f"p = {stats.ttest_ind(north, south, equal_var=False).pvalue:.4f}")""",
        """from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
X_train, X_test, y_train, y_test = train_test_split(
    df[["units", "price", "discount"]], df["revenue"], random_state=0)
model = LinearRegression().fit(X_train, y_train)
print(f"R2 = {r2_score(y_test, model.predict(X_test)):.3f}")""",
        """with pd.ExcelWriter("summary.xlsx", engine="openpyxl") as writer:
    by_region.to_excel(writer, sheet_name="Regions")
    monthly.to_excel(writer, sheet_name="Months")""",
    ),
    pictures=2,
)
REPORT = Analysis(
    "orders.xlsx",
    (
        """import pandas as pd
df = pd.read_excel(PATH)
print(df.shape, df.duplicated().sum())""",
        """df["quarter"] = df["date"].dt.to_period("Q").astype(str)
pivot = df.pivot_table(index="quarter", columns="region", values="revenue", aggfunc="sum").round()
print(pivot.to_csv())""",
        """import matplotlib.pyplot as plt
pivot.plot(kind="bar", title="Revenue by quarter", rot=0)
plt.savefig("quarters.png")
plt.show()""",
        """from docx import Document
from docx.shared import Inches
document = Document()
document.add_heading("Revenue by quarter", 0)
table = document.add_table(rows=0, cols=len(pivot.columns) + 1)
for quarter, values in pivot.iterrows():
    for cell, text in zip(table.add_row().cells, [quarter, *(f"{v:,.0f}" for v in values)]):
        cell.text = text
document.add_picture("quarters.png", width=Inches(6))
document.save("report.docx")""",
    ),
    pictures=1,
)
STUDY = Analysis(
    "sales.csv",
    (
        """import numpy as np, pandas as pd
df = pd.read_csv(PATH)
print(df.describe().round(2).to_csv())""",
        """import matplotlib.pyplot as plt, seaborn as sns
sns.set_theme(style="whitegrid")
sns.heatmap(df.corr(numeric_only=True), annot=True, cmap="vlag")
plt.show()""",
        """import statsmodels.formula.api as smf
fit = smf.ols("np.log(revenue) ~ units + price + discount + C(region)", df).fit()
print(fit.params.round(3).to_csv(), f"{fit.rsquared:.3f}")""",
        """from scipy.stats import chi2_contingency
print(f"p = {chi2_contingency(pd.crosstab(df.region, df.discount)).pvalue:.4f}")""",
        """from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler
scaled = StandardScaler().fit_transform(df[["units", "price", "revenue"]])
df["segment"] = KMeans(3, random_state=0).fit_predict(scaled)
df.groupby("segment").mean(numeric_only=True).to_csv("segments.csv")
print(sorted(df.segment.value_counts()))""",
    ),
    pictures=1,
)
ANALYSES = {
    "sales: two charts, a test, a model, a workbook": SALES,
    "report: a workbook, a pivot, a chart, a Word file": REPORT,
    "study: a heat map, a regression, clusters": STUDY,
}

# What each analysis printed on the first server. Every other server must print the same.
_printed = {}


@functools.cache
def content(file):
    random = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "date": pd.Timestamp("2025-01-01")
            + pd.to_timedelta(random.integers(0, 365, ROWS), "D"),
            "region": random.choice(["North", "South", "East", "West"], ROWS),
            "units": random.integers(1, 20, ROWS),
            "price": random.uniform(5, 100, ROWS).round(2),
            "discount": random.choice([0, 0.05, 0.1, 0.2], ROWS),
        }
    )
    frame["revenue"] = (frame.units * frame.price * (1 - frame.discount)).round(2)
    if file.endswith(".csv"):
        return frame.to_csv(index=False).encode()
    frame.head(ROWS // 10).to_excel(workbook := io.BytesIO(), index=False)
    return workbook.getvalue()


def run(analysis, server):
    data = content(analysis.file)
    begun = time.perf_counter()
    with Kernel(server) as kernel:
        path = kernel.upload(analysis.file, data)
        for cell in analysis.cells:
            kernel.run(cell.replace("PATH", repr(path)))
            assert kernel.status == "ok", cell
        seconds = time.perf_counter() - begun
    assert kernel.pictures == analysis.pictures
    assert kernel.printed == _printed.setdefault(analysis, kernel.printed)
    return [seconds]
