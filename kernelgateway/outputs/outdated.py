"""Spellings that models learnt from older libraries, and what has replaced each."""

import re

_PANDAS = r"'(?:DataFrame|Series|\w*Index|\w*GroupBy|Styler|\w+Properties|\w*Writer)' object"
# Whose attribute is missing, and what to write for each name.
_ATTRIBUTES = {
    _PANDAS: {
        "append": "pd.concat([first, second])",
        "applymap": ".map",
        "applymap_index": ".map_index",
        "as_matrix": ".to_numpy()",
        "backfill": ".bfill()",
        "bool": ".item()",
        "first": ".loc[:end]",
        "get_value": ".at[row, column]",
        "hide_columns": ".hide(axis='columns')",
        "hide_index": ".hide(axis='index')",
        "is_monotonic": ".is_monotonic_increasing",
        "iteritems": ".items()",
        "ix": ".loc or .iloc",
        "last": ".loc[start:]",
        "mad": "(x - x.mean()).abs().mean()",
        "pad": ".ffill()",
        "ravel": ".to_numpy()",
        "render": ".to_html()",
        "save": ".close()",
        "set_precision": ".format(precision=2)",
        "set_value": ".at[row, column] = value",
        "sort": ".sort_values()",
        "swapaxes": ".transpose()",
        "view": ".astype()",
        "week": ".isocalendar().week",
        "weekday_name": ".day_name()",
        "weekofyear": ".isocalendar().week",
    },
    r"module 'pandas'": {
        "datetime": "datetime.datetime or pd.Timestamp",
        "Float64Index": "pd.Index",
        "Int64Index": "pd.Index",
        "np": "`import numpy as np`",
        "rolling_mean": "series.rolling(n).mean()",
        "value_counts": "pd.Series(values).value_counts()",
    },
    r"module 'numpy'": {
        "alltrue": "np.all",
        "asscalar": "array.item()",
        "cumproduct": "np.cumprod",
        "in1d": "np.isin",
        "product": "np.prod",
        "row_stack": "np.vstack",
        "sometrue": "np.any",
        "trapz": "np.trapezoid",
        **{name: f"the built-in {name}" for name in ("complex", "float", "int", "object", "str")},
        **dict.fromkeys(("fv", "ipmt", "npv", "pmt", "ppmt", "pv"), "the formula itself"),
        **dict.fromkeys(("irr", "rate"), "scipy.optimize.brentq on the net present value"),
    },
    r"'numpy.ndarray' object": {"ptp": "np.ptp(array)", "tostring": ".tobytes()"},
    r"module 'matplotlib.cm'": {"get_cmap": "plt.get_cmap"},
    r"'FigureCanvas\w*' object": {"tostring_rgb": ".buffer_rgba()"},
    r"module 'PIL.Image'": {"ANTIALIAS": "Image.LANCZOS"},
    r"'(?:ImageDraw|\w*Font)' object": {"getsize": ".getbbox()", "textsize": ".textbbox()"},
    r"'\w+(?:Encoder|Vectorizer|Features)' object": {
        "get_feature_names": ".get_feature_names_out()"
    },
    r"module 'scipy.integrate'": {
        "cumtrapz": "cumulative_trapezoid",
        "simps": "simpson",
        "trapz": "trapezoid",
    },
    r"module 'scipy.stats'": {"binom_test": "binomtest(...).pvalue"},
    r"module 'pandas.(?:errors|core.common)'": {
        "SettingWithCopyWarning": "nothing: pandas no longer gives that warning"
    },
}
# The function that was given an argument that it no longer takes, and the argument.
_ARGUMENTS = {
    ("fillna", "method"): "Use .ffill() or .bfill().",
    ("fillna", "downcast"): "Leave it out, and call .infer_objects() afterwards.",
    ("replace", "method"): "Use .mask(condition).ffill().",
    ("groupby", "axis"): "Leave it out. To group columns, use df.T.groupby(...).",
    ("resample", "kind"): "Leave it out, and call .to_period() afterwards.",
    ("read_csv", "date_parser"): "Use date_format=, or pd.to_datetime afterwards.",
    ("read_csv", "delim_whitespace"): r"Use sep=r'\s+'.",
    ("read_csv", "error_bad_lines"): "Use on_bad_lines='warn'.",
    ("read_csv", "warn_bad_lines"): "Use on_bad_lines='warn'.",
    ("read_csv", "infer_datetime_format"): "Leave it out: it is the default.",
    ("read_csv", "squeeze"): "Call .squeeze('columns') afterwards.",
    ("to_datetime", "infer_datetime_format"): "Leave it out: it is the default.",
    ("to_csv", "line_terminator"): "Use lineterminator=.",
    ("to_excel", "encoding"): "Leave it out.",
    ("date_range", "closed"): "Use inclusive=.",
    ("boxplot", "labels"): "Use tick_labels=.",
    ("__init__", "sparse"): "Use sparse_output=.",
    ("__init__", "normalize"): "Leave it out, and scale with StandardScaler.",
    ("__init__", "multi_class"): "Leave it out: multinomial is the default.",
}
_FREQUENCIES = "ME, QE and YE for M, Q and Y or A, and h, min, s and ms for H, T, S and L"
# Other errors, matched against "Name: message".
_MESSAGES = [
    (r"Invalid frequency|no longer supported for offsets", f"pandas now writes {_FREQUENCIES}."),
    (r"unexpected keyword argument 'squared'", "Use sklearn.metrics.root_mean_squared_error."),
    (r"invalid error value specified", "errors='ignore' was removed. Use errors='coerce'."),
    (r"'seaborn[\w-]*' is not a valid package style", "Those styles now begin 'seaborn-v0_8'."),
    (r"arima_model.ARMA and", "Import ARIMA from statsmodels.tsa.arima.model."),
    (
        r"does not support operation '(?:mean|median|std|var|sum)'|Cannot perform reduction"
        r"|agg function failed",
        "Text columns are no longer skipped. Pass numeric_only=True, or convert them with "
        "pd.to_numeric.",
    ),
    (
        r"^TypeError: Invalid value .* for dtype",
        "A column no longer changes its type to take a value. Convert it first, with "
        ".astype(float) or .astype(object).",
    ),
    (
        r"^ValueError: (?:assignment destination|output array) is read-only",
        "The array of a frame is now read-only. Use .to_numpy(copy=True), or assign with .loc.",
    ),
    (
        r"(?s)^FileNotFoundError: (?:.*directory: |File )'?\s*[<{\[]",
        "pandas now takes a string for a path. Wrap the text in io.StringIO(...).",
    ),
    (r"^TypeError: (?:DataFrame.)?drop\(\) takes", "Name the axis: df.drop(columns=...)."),
    (r"^TypeError: (?:DataFrame.)?pivot\(\) takes", "Name them: index=, columns=, values=."),
    (r"^TypeError: .*to_excel\(\) takes", "Name the sheet: sheet_name=."),
]
_MISSING = re.compile(
    r"^AttributeError: (?P<owner>.+?) has no attribute '(?P<name>\w+)'"
    r"|^ImportError: cannot import name '(?P<imported>\w+)' from (?P<module>'[\w.]+')"
)
_UNEXPECTED = re.compile(r"(\w+)\(\) got an unexpected keyword argument '(\w+)'")


def replacement_for(error: str) -> str | None:
    """`error` is "Name: message"."""
    if missing := _MISSING.match(error):
        name = missing["name"] or missing["imported"]
        owner = missing["owner"] or f"module {missing['module']}"
        for pattern, names in _ATTRIBUTES.items():
            if name in names and re.fullmatch(pattern, owner):
                return f"`{name}` was removed. Use {names[name]}."
    if (call := _UNEXPECTED.search(error)) and (advice := _ARGUMENTS.get((call[1], call[2]))):
        return f"`{call[2]}` was removed. {advice}"
    return next((advice for pattern, advice in _MESSAGES if re.search(pattern, error)), None)
