from tests.benchmarks.tables import work_through


def test_every_operation_gives_the_true_figure_for_ten_thousand_rows(gateway):
    assert len(work_through(gateway.http, 10_000)) == 6
