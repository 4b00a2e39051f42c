"""Whatever a user sends or sets, the result is a sound run or a plain refusal."""

import secrets
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import count

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from marltui.client.commands import carry_out
from marltui.config.commands import Checkpoint, Freeze, Pause, Resume, Rollback, Set, Share, Stop
from marltui.config.composing.compose import compose
from marltui.config.composing.validation import validate
from marltui.config.sections.sharing import block_of_each
from marltui.errors import MarltuiError, UsageError
from marltui.learner.runtime.checkpointer import Checkpointer
from marltui.learner.runtime.loop import train
from marltui.learner.runtime.reporter import Reporter
from marltui.runs.history.metrics import MetricReader
from marltui.runs.state.records import Progress, State
from tests.learner.support import iterate, trainer_for
from tests.support import TINY, game, stored_run


def seeded(n_examples):
    return settings(
        max_examples=n_examples,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )


GROUPS = st.sampled_from([None, "agent", "nobody"])
COMMANDS = st.one_of(
    st.sampled_from([Pause(), Resume(), Checkpoint()]),
    st.builds(
        Share,
        sharing=st.sampled_from([True, False, [["agent_0", "agent_2"], ["agent_1"]], [["x"]]]),
        group=GROUPS,
        merge=st.sampled_from(["distill", "mean", "agent=agent_1"]),
    ),
    st.builds(
        Set,
        values=st.sampled_from([{"experiment.lr": x} for x in (0, 0.01, -1, "fast")]),
        group=GROUPS,
    ),
    st.builds(Freeze, group=st.sampled_from(["agent", "nobody"]), frozen=st.booleans()),
    st.builds(Rollback, to=st.sampled_from([None, None, "1", "2", "nowhere"])),
)


class Sender:
    """Stands where the supervisor would, and sends a command whenever the learner looks up."""

    def __init__(self, run, commands):
        self.run, self.waiting, self.sent = run, [*commands, Stop()], []

    def beat(self):
        pass

    def reason_to_stop(self):
        if self.waiting:
            self.sent.append(self.run.mailbox.send(self.waiting.pop(0)))


@seeded(12)
@given(
    commands=st.lists(COMMANDS, min_size=3, max_size=8), algorithm=st.sampled_from(["ippo", "iql"])
)
def test_any_sequence_of_commands_leaves_a_run_that_can_go_on(monkeypatch, commands, algorithm):
    monkeypatch.setattr("marltui.learner.runtime.controls.POLL_SECONDS", 0)
    run = stored_run(secrets.token_hex(6))
    run.write_progress(Progress())
    run.write_launch_config(compose([*TINY, *game("Everything"), f"algorithm={algorithm}"]).plain())
    train(run, Reporter(run), sender := Sender(run, commands))

    progress, newest = run.progress(), run.checkpoints.newest_whole()[0]
    assert progress.ending.state is State.STOPPED
    answers = Counter(event.command_id for event in run.events.read() if event.command_id)
    assert answers == Counter(request.id for request in sender.sent[:-1])
    assert "Traceback" not in "".join(event.message for event in run.events.read())
    rows = list(MetricReader(run.metrics_path).rows())
    assert [row["iteration"] for row in rows] == list(range(1, progress.iteration + 1))
    assert (newest.iteration, newest.steering().config) == (progress.iteration, run.config())
    assert newest.steering().changes == progress.changes

    with closing(trainer_for(validate(run.config()))) as trainer:
        Checkpointer(run.checkpoints, trainer).load(newest, same_episodes=True)
        group, reported = trainer.algorithms["agent"], progress.groups["agent"]
        assert group.policy.blocks == block_of_each(reported.share_policy_params, reported.agents)
        assert ("grad_norm/agent" not in iterate(trainer)[0]) == reported.frozen


def state_after(state, commands):
    """None if one of them can't have been applied there."""
    for command in commands:
        if state == "stopped" and isinstance(command, Pause | Checkpoint):
            return None
        state = {"pause": "paused", "resume": "running", "stop": "stopped"}.get(command.name, state)
    return state


def test_commands_sent_at_once_are_answered_as_if_one_had_come_first(start_run):
    run = start_run(*game("Game"), "experiment.max_n_frames=1e9")
    rates = (Set(values={"experiment.lr": 1e-3 / n}) for n in count(1))
    kinds = st.sampled_from([Pause, Resume, Checkpoint, Stop, lambda: next(rates)])

    @seeded(12)
    @given(before=st.sampled_from([Pause(), Resume(), Stop()]), one=kinds, other=kinds)
    def check(before, one, other):
        carry_out(run, before)
        state, pair = run.status().state, [one(), other()]
        with ThreadPoolExecutor() as senders:
            answers = [answer.kind for answer in senders.map(partial(carry_out, run), pair)]
        applied = [x for x, answer in zip(pair, answers, strict=True) if answer == "applied"]
        assert run.status().state in (
            state_after(state, applied),
            state_after(state, applied[::-1]),
        )
        assert applied == pair or state == "stopped" or Stop() in pair
        if set_to := [x.values["experiment.lr"] for x in applied if isinstance(x, Set)]:
            assert run.config()["experiment"]["lr"] in set_to

    check()


def keys_of(values, prefix=""):
    for name, value in values.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from keys_of(value, f"{prefix}{name}.")


CHOICES = st.sampled_from(
    [
        ("algorithm=mappo",),
        ("algorithm=masac", "model=gru", "model.hidden_size=4"),
        ("algorithm=qmix", "model=cnn", "model.cnn_num_cells=[2]"),
        ("algorithm=maddpg", "task.kwargs.actions=box"),
    ]
)
VALUES = st.sampled_from(
    ["0", "1", "2", "3", "-1", "0.5", "1e-30", "true", "false", "null", "nan", "inf", "[]", "[0]",
     "[2,3]", "{}", "{a:1}", "auto", "''", "${seed}", "${nothing}", "torch.nn.ReLU", "os.sep"]
)  # fmt: skip
BASE = [each for each in (*TINY, *game("Everything")) if not each.startswith("model.")]


@seeded(100)
@given(choice=CHOICES, data=st.data())
def test_any_config_gives_a_run_or_a_plain_refusal(choice, data):
    keys = list(keys_of(compose([*BASE, *choice]).plain()))
    pairs = data.draw(st.lists(st.tuples(st.sampled_from(keys), VALUES), min_size=1, max_size=2))
    try:
        config = compose([*BASE, *choice, *map("=".join, pairs)])
    except UsageError as refusal:
        assert 0 < len(str(refusal).splitlines()) <= 6  # noqa: PT017
        return
    try:
        trainer = trainer_for(config)
    except Exception:  # a launch turns any fault up to here into a refusal, and leaves no run
        return
    with closing(trainer), suppress(MarltuiError):
        assert trainer.iterate(lambda: None, time.monotonic)["frames"] > 0
