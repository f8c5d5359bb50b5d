import pytest

from kernelgateway.rerun.layouts import compare_inputs, compare_queries, layout_of
from kernelgateway.results import QueryLayout


def table(*unreadable, name="amount", rows=9, **more):
    examples = [{"line": rows, "value": value} for value in unreadable]
    column = {"name": name, "type": "integer", "unparseable": len(examples), "examples": examples}
    return {"format": "csv", "rows": rows, "columns": [column], **more}


def changes(expected, given):
    layouts = {name: layout_of(summary) for name, summary in expected.items()}
    return {name: found.changes for name, found in compare_inputs(layouts, given) if found.changes}


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        (table(), table(rows=70), None),
        (table("n/a", "n/a"), table("n/a", rows=5), None),
        (table(left_out={"columns": 3}), table(left_out={"columns": 3}), None),
        (None, None, None),
        (table(), table(name="net"), "Column 'amount' is gone."),
        (table("n/a"), table("n/a", "n/a"), "has 2 unparseable values, and had 1"),
        (table("n/a"), table("1.2k"), "'1.2k' on line 9"),
        (table(), table(rows=0), "has no rows"),
        (table(), {"error": "it is damaged"}, "The new file could not be read"),
        (table(), None, "The new file is not a table"),
    ],
)
def test_only_what_can_make_the_same_code_wrong_is_a_change(old, new, change):
    found = changes({"a.csv": old}, {"a.csv": new})
    assert change in " ".join(found["a.csv"]) if change else found == {}


def test_a_folder_may_have_other_files_of_a_known_layout_and_no_input_may_be_missing():
    expected = {"months/nov.csv": table(), "months/notes.txt": None, "rates.csv": table()}
    given = {"months/jan.csv": table(), "months/feb.csv": table(name="net"), "more.csv": table()}
    assert changes(expected, given).keys() == {"months/feb.csv", "rates.csv"}


def queries(*results):
    """Each result is written as `name:type name:type`."""
    columns = [zip(*(each.split(":") for each in text.split()), strict=True) for text in results]
    return [QueryLayout(source="books", columns=names, types=types) for names, types in columns]


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        (["a:int64", "b:string"], ["a:int64", "b:string"], None),
        (["a:int64", "b:string"], ["a:int64", "b:string", "b:string"], None),
        (["a:int64", "b:string"], ["a:int64"], None),
        ([], ["a:int64"], None),
        (["a:numeric"], ["b:numeric"], "Query 1: Column 'a' is gone."),
        (["a:int64 b:int64"], ["b:int64 a:int64"], "in another order"),
        (["a:numeric", "a:double"], ["a:double", "a:double"], "changed from numeric to double"),
        (["a:int64", "b:int64"], ["a:int64", "a:int64", "b:bool"], "Query 3: Column 'b' changed"),
        (["a:int64 a:string"], ["a:string a:string"], "share a name"),
    ],
)
def test_each_result_of_a_source_is_compared_with_its_counterpart(old, new, change):
    found = compare_queries(queries(*old), queries(*new))
    assert change in " ".join(found["sources.books"]) if change else found == {}
