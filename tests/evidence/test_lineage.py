"""Which cells and input versions a notebook names as the sources of a file."""

from kernelgateway import events as e
from kernelgateway.evidence.wording import provenance
from kernelgateway.evidence.wording.rows import Ledger
from kernelgateway.evidence.wording.timeline import Timeline
from tests.evidence import sample as s


def timeline_of(*events):
    return Timeline(
        {"seq": seq, "time": "2026-01-01T00:00:00.000000Z", "event": event.model_dump()}
        for seq, event in enumerate((s.started(), s.sandbox(), *events), 1)
    )


def cell(number, opened=(), defined=(), made=(), **used):
    files = [s.stored(name) for name in made]
    return s.ran(number, opened=opened, saw_all_opens=True, defined=defined, files=files, used=used)


def sources(timeline, number):
    found = timeline.lineage.of_cell[number]
    return list(found.cells), [added["sha256"] for added in timeline.lineage.inputs(found)]


def test_a_module_or_a_folder_passes_on_its_cell_but_no_replaced_input():
    timeline = timeline_of(
        s.uploaded("a.csv", b"old"),
        *cell(1, ["a.csv"], ["pd", "df", "total"], files_written=["/outputs/out"]),
        s.uploaded("a.csv", b"new"),
        *cell(2, ["a.csv"], ["df"], read=["pd"], only_code=["pd"]),
        *cell(3, read=["df"], made=["out/r.csv"]),
        *cell(4, read=["total"], made=["stale.csv"]),
    )
    assert sources(timeline, 3) == ([1, 2, 3], [s.sha(b"new")])
    (warning,) = provenance.warnings(timeline)
    assert "stale.csv" in warning and "r.csv" not in warning


def test_after_a_recovery_variables_come_from_the_cells_that_ran_again():
    def after(recovered):
        return timeline_of(
            s.uploaded("a.csv", b"a"),
            s.uploaded("b.csv", b"b"),
            *cell(1, ["a.csv"], ["df"]),
            e.SaveFinished(sha256=s.sha(b"state")),
            *cell(2, ["b.csv"], ["df"]),
            e.RestoreFinished(outcome="restored", later_cells=[2]),
            *cell(3, defined=["total"], read=["df"]),
            e.RecoveryStarted(cells=[s.cell_id(n) for n in (1, 2, 3)], across_loss=True),
            e.RecoveryFinished(recovered=recovered, detail=""),
            *cell(4, read=["total"]),
        )

    assert sources(after(True), 3) == ([1, 3], [s.sha(b"a")])
    assert sources(after(True), 4) == ([2, 3, 4], [s.sha(b"b")])
    assert sources(after(False), 4) == ([1, 3, 4], [s.sha(b"a")])


def test_the_same_bytes_uploaded_again_are_one_version():
    events = [s.uploaded(), *cell(1, ["invoices.csv"], ["df"]), s.uploaded()]
    [listed] = Ledger(timeline_of(*events)).lines()
    assert "Opened by cell 1" in listed and "replaced" not in listed

    events += [s.uploaded(content=b"other"), s.uploaded(), *cell(2, ["invoices.csv"], read=["df"])]
    other, first = Ledger(timeline_of(*events)).lines()
    assert "(replaced later)" in other and "No cell opened it" in other
    assert "replaced" not in first and "Opened by cells 1, 2" in first
    assert sources(timeline_of(*events), 2) == ([1, 2], [s.sha(s.INVOICES)])
