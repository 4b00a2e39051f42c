import json

import pytest

from marltui.runs.control.lifecycle import (
    TRANSITIONS,
    ApplyOnly,
    Ended,
    Held,
    Lifecycle,
    Queued,
    Released,
    Training,
    read_lifecycle,
    write_lifecycle,
)
from marltui.runs.state.records import Ending, State

STOPPED = Ended(Ending(state=State.STOPPED))
AS_STORED = {"state": "stopped", "error": None, "may_pass": False}


@pytest.mark.parametrize(
    ("phase", "flags"),
    [
        (Training(), {}),
        (Training(None, 7, True, "hung"), {"learner_pid": 7, "restarted": True, "stalled": "hung"}),
        (Training(Released(), 7), {"released": True, "learner_pid": 7}),
        (ApplyOnly(Released()), {"released": True, "errand": True}),
        (ApplyOnly(STOPPED), {"errand": True, "earlier_ending": AS_STORED}),
        (Released(), {"released": True}),
        (Queued("d", STOPPED), {"queued": True, "dispatcher": "d", "earlier_ending": AS_STORED}),
        (Held(Queued()), {"queued": True, "held": True}),
        (STOPPED, {"ending": AS_STORED}),
    ],
)
def test_each_phase_is_read_back_and_also_from_the_flags_of_format_1(tmp_path, phase, flags):
    common = {"attempt": 3, "owner": "o", "host": "h", "heartbeat": 1.0}
    lifecycle = Lifecycle(phase, boot=None, **common)
    write_lifecycle(path := tmp_path / "supervisor.json", lifecycle)
    assert read_lifecycle(path) == lifecycle
    path.write_text(json.dumps(common | flags))
    assert read_lifecycle(path) == lifecycle


def test_a_step_that_the_table_lacks_is_refused():
    with pytest.raises(ValueError, match="from Held to Training"):
        Lifecycle(Held(Queued())).handed_over(Training())
    assert all(Ended in ways for phase, ways in TRANSITIONS.items() if phase is not Ended)


def test_a_job_that_slurm_requeued_keeps_the_ending_to_fall_back_on():
    assert Lifecycle(Training(STOPPED, 7)).requeued().phase == Queued(fallback=STOPPED)
    assert Lifecycle(STOPPED).requeued().phase == STOPPED
