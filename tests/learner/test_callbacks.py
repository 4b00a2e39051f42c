import re
from pathlib import Path

import pytest

import marltui
from marltui.config.composing.compose import compose
from marltui.errors import MarltuiError
from marltui.learner.user_code import load
from marltui.runs.run import Run
from tests.learner.support import iterate, make_trainer, saved_and_loaded
from tests.support import EXAMPLES, TINY, game, learning_only

FILE = Path(__file__).parents[1] / "games" / "callbacks.py"


def callbacks(*names):
    return f"callbacks=[{','.join(f'{FILE}:{name}' for name in names)}]"


def line_of(text):
    return 1 + next(n for n, line in enumerate(FILE.read_text().splitlines()) if text in line)


def history(run):
    return [learning_only(row) for row in run.metrics()]


def test_the_hooks_come_in_order():
    once = ["experiment.on_policy_minibatch_size=16", "experiment.on_policy_n_minibatch_iters=1"]
    evaluating = ["experiment.evaluation_interval=32", "experiment.evaluation_episodes=1"]
    trainer = make_trainer(callbacks("Diary"), *once, *evaluating)
    trainer.start()
    iterate(trainer, 2)

    def learning(n):
        batches = [("batch", n, "adversary", 48), ("batch", n, "agent", 16)]
        return [*batches, ("loss", n, "adversary"), ("loss", n, "agent")]

    assert load(f"{FILE}:Diary").calls == [
        ("start", 0),
        *learning(0),
        ("iteration_end", 1, 16),
        *learning(1),
        ("evaluation", 2, True),
        ("iteration_end", 2, 32),
    ]


def test_one_that_only_watches_changes_nothing():
    plain = iterate(make_trainer("algorithm=masac"), 3)
    assert iterate(make_trainer("algorithm=masac", callbacks("Diary")), 3) == plain


def test_each_has_its_own_arguments_and_state(tmp_path):
    both = f"callbacks=[{FILE}:Counter,{{name:{FILE}:Counter,kwargs:{{step:10}}}}]"
    first, resumed = make_trainer(both), make_trainer(both)
    iterate(first, 2)
    resumed.load_state_dict(saved_and_loaded(first, tmp_path))
    [row] = iterate(resumed)
    assert (row["custom/total/1"], row["custom/total/10"]) == (3, 30)


def scribe(folder, token):
    kwargs = f"{{folder:'{folder}',token:{token},weights:[0.8125]}}"
    return make_trainer(*game("Game"), f"callbacks=[{{name:{FILE}:Scribe,kwargs:{kwargs}}}]")


def test_plain_attributes_are_saved_and_handles_and_arguments_are_not(tmp_path):
    first, resumed = (scribe(tmp_path, "made-up-secret") for _ in range(2))
    first.start()
    iterate(first, 2)
    state = saved_and_loaded(first, tmp_path)
    assert "made-up-secret" not in (tmp_path / "state.json").read_text()
    assert "0.8125" not in str(state["callbacks"])
    assert [notice.split()[0] for notice in first.notices] == ["Scribe.lock", "Scribe.loop"]

    resumed.load_state_dict(state)
    resumed.start()
    iterate(resumed, 2)
    resumed.load_state_dict(state)  # as a rollback does, with the file open
    iterate(resumed)
    resumed.callbacks.raise_any_failure()
    expected = [f"{n} {n} {n} ['made-up-secret']" for n in (1, 2, 3, 4, 3)]
    assert (tmp_path / "notes").read_text().splitlines() == expected


def test_attributes_outlast_a_restart():
    run = marltui.launch(*TINY[1:], *game("Game"), callbacks("Slotted"), "experiment.max_n_iters=2")
    run.wait()
    run.resume("experiment.max_n_iters=4")
    run.wait()
    assert [row["custom/count"] for row in run.metrics()] == [1, 2, 3, 4]


def test_a_config_file_finds_one_beside_it(tmp_path):
    (tmp_path / "mine.py").touch()
    (tmp_path / "run.yaml").write_text("callbacks:\n  - mine.py:Mine\n")
    assert compose([], tmp_path / "run.yaml").plain()["callbacks"] == [f"{tmp_path}/mine.py:Mine"]


def test_a_batch_can_be_changed_before_it_is_learned_from():
    [row] = iterate(make_trainer(callbacks("Bribe"), *game("Game")))
    assert (row["reward/agent/mean"], row["return/agent"]) == (7, 1)


@pytest.mark.parametrize(("name", "logs"), [("Decay", True), ("CapturableDecay", False)])
def test_a_loss_term_trains_the_policy_and_is_captured_only_if_it_may_be(name, logs):
    """Both actions earn 1 and are taken half the time. (q - 1)² / 2 + 1.5 q² is least at 0.25."""
    brisk = ["experiment.lr=1e-2", "experiment.off_policy_n_optimizer_steps=40"]
    exploring = ["experiment.exploration_eps_init=1", "experiment.exploration_eps_end=1"]
    given = ["algorithm=iql", "algorithm.loss_function=l2", *game("Game"), *brisk, *exploring]
    trainer = make_trainer(callbacks(name), *given)
    last = iterate(trainer, 6)[-1]
    assert last["q_value/agent"] == pytest.approx(0.25, abs=0.05)
    assert ("custom/calls" in last) == logs


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Quitter", f"called sys.exit(3) (at callbacks.py, line {line_of('sys.exit')})"),
        ("Guesser", "KeyError: 'eval_team_return'"),
        ("Pauser", "run has no 'pause'"),
        ("Wordy", f"to float: 'good' (at callbacks.py, line {line_of('mood')})"),
        ("Unsavable", "a checkpoint can't hold a list_iterator"),
        ("HalfSaved", "needs both state_dict() and load_state_dict()"),
        ("Flaky", "missing 2 required positional arguments"),
        ("Usurper", "Usurper.on_loss (at callbacks.py, line"),
        ("Countre", "Did you mean Counter?"),
    ],
)
def test_a_mistake_is_named(name, message):
    def train():
        iterate(trainer := make_trainer(callbacks(name)))
        trainer.callbacks.raise_any_failure()

    with pytest.raises(MarltuiError, match=re.escape(message)):
        train()


def test_a_misspelt_hook_gets_a_notice():
    [notice] = make_trainer(callbacks("Deaf")).notices
    assert "Deaf.on_iter_end is no hook" in notice
    assert notice.endswith("Did you mean on_iteration_end?")


def test_its_changes_are_events_that_can_be_undone():
    run = marltui.launch(*TINY, callbacks("Steersman"), "experiment.max_n_iters=6")
    status = run.wait()
    assert (status["state"], status["iteration"]) == ("stopped", 4)
    assert (run.path / "farewell").read_text() == "4"
    applied = [
        (x["iteration"], x["command"]["name"]) for x in run.events() if x["kind"] == "applied"
    ]
    assert applied == [(2, "set"), (2, "share"), (4, "stop")]
    assert [row["snd/adversary"] > 0 for row in run.metrics()] == [False, False, True, True]
    assert run.config(replay=True)["schedule"] == []  # the callback makes them again

    run.rollback()
    assert run.status()["groups"]["adversary"]["share_policy_params"] is True
    assert run.config()["experiment"]["lr"] == 0.125
    run.resume()
    run.wait()
    assert [row["custom/total/1"] for row in run.metrics()] == [1, 2, 3, 4]
    assert not any(row["snd/adversary"] for row in run.metrics())


@pytest.mark.parametrize(
    ("hook", "algorithm"),
    [("on_batch", "mappo"), ("on_loss", "masac"), ("on_iteration_end", "mappo")],
)
def test_one_that_raises_fails_the_run_at_its_last_whole_iteration(hook, algorithm, tmp_path):
    overrides = [
        f"callbacks=[{{name:{FILE}:Flaky,kwargs:{{hook:{hook},file:'{tmp_path}/fault'}}}}]",
        f"algorithm={algorithm}",
        "experiment.max_n_iters=4",
        "experiment.off_policy_memory_size=40",  # so that the broken iteration overwrites rows
        "experiment.off_policy_use_prioritized_replay_buffer=true",
    ]
    unbroken = iterate(make_trainer(*overrides), 4)
    (tmp_path / "fault").touch()
    run = marltui.launch(*TINY, *overrides)
    place = f"(at callbacks.py, line {line_of('out of coffee')})"
    with pytest.raises(
        MarltuiError, match=re.escape(f"Flaky.{hook} failed. ValueError: out of coffee {place}")
    ):
        run.wait()
    assert run.status()["state"] == "failed"
    assert Run(run.path).checkpoints.newest().iteration == len(run.metrics()) == 2

    (tmp_path / "fault").unlink()
    run.resume()
    run.wait()
    for stored, expected in zip(history(run), unbroken, strict=True):
        assert stored == pytest.approx(expected | {"iteration": stored["iteration"]}, rel=1e-6)


def test_a_command_that_is_refused_fails_the_run_and_a_resume_can_drop_the_callback():
    run = marltui.launch(*TINY, callbacks("Misspelt"), "experiment.max_n_iters=2")
    with pytest.raises(
        MarltuiError, match=rf"line {line_of('lrr')}\), which .* mean experiment.lr"
    ):
        run.wait()
    run.resume("callbacks=[]")
    assert run.wait()["state"] == "finished"


def test_the_example_halves_the_rate_on_a_plateau_and_then_stops():
    plateau = f"{{name:{EXAMPLES}/plateau.py:Plateau,kwargs:{{patience:2,least_lr:0.2}}}}"
    overrides = [*game("Game"), *TINY[1:], "experiment.lr=0.8", f"callbacks=[{plateau}]"]
    run = marltui.launch(*overrides)
    assert run.wait()["state"] == "stopped"
    assert [row["custom/waited"] for row in run.metrics()] == [0, 1, 2, 1, 2, 1, 2]
    assert run.config()["experiment"]["lr"] == 0.2
