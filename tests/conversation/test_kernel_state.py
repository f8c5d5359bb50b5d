from kernelgateway import events
from kernelgateway.conversation.kernel_state import KernelState
from tests.evidence import sample as s


def test_in_format_1_variables_are_expected_until_a_stopped_cell_reports_them_lost():
    recorded = []
    for added, expected in [
        ([s.submitted(1), s.finished(1, status="denied")], False),
        (s.ran(2, variables="lost"), True),
        (s.ran(3, status="timeout", stopped="timeout"), True),
        (s.ran(4, status="crashed", stopped="gateway", variables="lost"), True),
        (s.ran(5, status="crashed", stopped="crash", variables="lost"), False),
        ([events.RecoveryFinished(recovered=True, detail="")], True),
    ]:
        recorded += added
        assert KernelState.of(recorded, cells=5).expects_variables is expected
