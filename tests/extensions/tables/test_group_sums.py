"""Subtotals that only their figures give away."""

import random
from decimal import Decimal

import pytest

from kernelgateway_ipython.tables import TableError

AMOUNTS = {
    "prices": lambda chance: Decimal(chance.randrange(1, 10**5)) / 100,
    "payments and refunds": lambda chance: Decimal(chance.randrange(-(10**5), 4 * 10**5)) / 100,
    "counts": lambda chance: chance.randrange(1, 9),
}


def report(groups, is_above):
    """The rows and the sum of nested lists of amounts. Each inner list gets a row with its sum."""
    rows, total = [], 0
    for group in groups:
        own, amount = [f"item,{group}"], group
        if isinstance(group, list):
            own, amount = report(group, is_above)
            own.insert(0 if is_above else len(own), f"Razem,{amount}")
        rows += own
        total += amount
    return rows, total


@pytest.fixture(params=[False, True], ids=["below", "above"])
def check(request, upload, operate):
    def is_asked_about_and_skipped(groups):
        rows, total = report(groups, request.param)
        upload("\n".join(["k,n", *rows]))
        with pytest.raises(TableError, match="Set totals_rows"):
            operate("total", columns=["n"])
        result = operate("total", columns=["n"], totals_rows="skip")
        assert Decimal(result["total"]) == total
        assert result["rows"] == sum(row.startswith("item") for row in rows)

    return is_asked_about_and_skipped


@pytest.mark.parametrize("kind", AMOUNTS)
@pytest.mark.parametrize("sizes", [(2500, 3000), (2500, 7, 9000), (30,) * 100])
def test_the_length_of_a_group_or_a_table_hides_no_subtotal(check, kind, sizes):
    chance = random.Random(1)
    check([[AMOUNTS[kind](chance) for _ in range(size)] for size in sizes])


def test_a_group_may_have_one_row(check):
    check([[1205], [733, 918], [4410], [95, 1372, 260], [871]])


def test_sums_of_subtotals_are_subtotals_too(check):
    north = [[[101, 257], [613, 88, 340]], [[977]]]
    south = [[[455, 19], [732, 508]], [[64, 821], [390, 146]]]
    check([north, south])


def test_rows_that_add_up_by_chance_are_kept(check):
    check([[10, 20, 30, 417, 30, 20, 10], [233, 581], [75, 902, 118]])


@pytest.mark.parametrize("kind", AMOUNTS)
def test_a_long_table_without_subtotals_is_not_asked_about(upload, operate, kind):
    chance = random.Random(2)
    upload("k,n\n" + "".join(f"item,{AMOUNTS[kind](chance)}\n" for _ in range(20_000)))
    assert operate("total", columns=["n"])["summed_rows"] == 20_000


def test_an_ordinary_amount_is_not_taken_for_the_sum_of_thousands(upload, operate):
    balanced = [sign * amount for amount in range(1000, 3000) for sign in (1, -1)]
    upload("k,n\n" + "".join(f"item,{n}\n" for n in [2731, 512, *balanced, 3243, *balanced]))
    assert operate("total", columns=["n"])["total"] == "6486"


def test_a_column_that_never_changes_has_no_subtotals(upload, operate):
    upload("k,year\n" + "item,2024\n" * 5000)
    assert operate("total", columns=["year"])["summed_rows"] == 5000


@pytest.mark.parametrize("others", ["", "Shell,49.99\n", "Shell,49.99\nBP,12.50\nEni,49.99\n"])
@pytest.mark.parametrize("months", [1, 2, 12])
def test_a_customer_may_be_called_total_and_always_pay_the_same(upload, operate, others, months):
    text = "k,n\nBP,49.99\n" + f"Total Energies,49.99\n{others}" * months
    upload(text + "Eni,7.25\n")
    assert operate("total", columns=["n"])["summed_rows"] == text.count("\n")


def test_labels_give_away_groups_that_all_have_one_row(upload, operate):
    upload("k,n\na,12\nTotal north,12\nb,7\nTotal south,7\nc,30\nTotal west,30\n")
    with pytest.raises(TableError, match="Set totals_rows"):
        operate("total", columns=["n"])
    assert operate("total", columns=["n"], totals_rows="skip")["total"] == "49"


@pytest.mark.parametrize(
    "group",
    [
        [Decimal(n * n % 9973) / 1000 for n in range(1, 2500)],
        [2731, 512, *(sign * n for n in range(1000, 3000) for sign in (1, -1))],
    ],
    ids=["rounded", "small"],
)
def test_a_row_without_a_key_needs_no_exact_or_large_sum(upload, operate, group):
    later = [n * n for n in range(20, 50)]
    rows = [*(f"item,{n}" for n in group), f",{sum(group):.2f}", *(f"item,{n}" for n in later)]
    upload("\n".join(["k,n", *rows]))
    with pytest.raises(TableError, match="Set totals_rows"):
        operate("total", columns=["n"])
    result = operate("total", columns=["n"], totals_rows="skip")
    assert Decimal(result["total"]) == sum(group) + sum(later)
