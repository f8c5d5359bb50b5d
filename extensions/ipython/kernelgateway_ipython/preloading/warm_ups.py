"""Code that fills a library's caches and finishes its lazy imports, so that no cell waits for that.

Each runs after its module is imported, with `frame` as a small table. It must leave no file, and no
setting that `effects` does not watch.
"""

FRAME = """
import io, numpy as np, pandas as pd
frame = pd.DataFrame({"g": list("abcabc"), "x": np.arange(6.0), "y": [2, 1, 4, 3, 6, 8]})
frame["day"] = pd.date_range("2020-01-01", periods=6)
"""

WARM_UPS = {
    "matplotlib.pyplot": """
import matplotlib.pyplot as plt
plt.figure(figsize=(1, 1))
plt.plot([1])
plt.xticks([0]), plt.yticks([])
""",
    "kernelgateway_ipython.tables": """
import os
from kernelgateway_ipython.tables import summarize
frame.to_csv("/tmp/warm-up.csv", index=False)
try: summarize("/tmp/warm-up.csv")
finally: os.unlink("/tmp/warm-up.csv")
""",
    "seaborn": """
import matplotlib.pyplot as plt, seaborn as sns
_, axes = plt.subplots(1, 4, figsize=(4, 1))
sns.boxplot(frame, x="g", y="y", ax=axes[0])
sns.heatmap(frame[["x", "y"]].corr(), annot=True, ax=axes[1])
frame.plot(x="g", y="y", kind="bar", title="y", ax=axes[2])
axes[3].plot(frame.day, frame.y, marker="o")
plt.show()
pd.plotting._core._backends.clear()  # or `frame.plot` would use matplotlib without importing it
""",
    "scipy.stats": """
from scipy import stats
stats.ttest_ind(frame.x, frame.y), stats.pearsonr(frame.x, frame.y)
stats.chi2_contingency(pd.crosstab(frame.g, frame.y))
""",
    "sklearn.linear_model": """
from sklearn.linear_model import LinearRegression
LinearRegression().fit(frame[["x"]], frame.y).score(frame[["x"]], frame.y)
""",
    "sklearn.cluster": """
from sklearn.cluster import KMeans
KMeans(2, random_state=0).fit_predict(frame[["x", "y"]])
""",
    "statsmodels.formula.api": """
import statsmodels.formula.api as smf
smf.ols("y ~ x + C(g)", frame).fit().params
""",
    "openpyxl": """
frame.to_excel(book := io.BytesIO(), engine="openpyxl")
pd.read_excel(book).pivot_table(index="g", values="y")
""",
    "xlsxwriter": """
frame.to_excel(io.BytesIO(), engine="xlsxwriter")
""",
    "docx": """
import docx
docx.Document().save(io.BytesIO())
""",
}
