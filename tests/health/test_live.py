import shlex
from pathlib import Path

from marltui.runs.run import Run
from tests.cli.support import marltui, marltui_json
from tests.support import TINY, game, wait_for

FAULTY = f"model={Path(__file__).parents[1] / 'games' / 'models.py'}:Faulty"


def test_a_finding_arises_and_its_fix_clears_it(start_run):
    run = start_run("groups.agent.lr=1e-12", "experiment.evaluation=false")
    found = wait_for(
        lambda: [each for each in run.status().findings if each.rule == "still_weights"]
    )
    assert {each.group for each in found} == {"agent"}

    marltui(*shlex.split(found[0].fix.partition("marltui ")[2]))
    wait_for(lambda: "still_weights" not in [each.rule for each in run.status().findings])
    said = [
        (e.kind, e.iteration) for e in run.events.read() if e.message.startswith("still_weights")
    ]
    changed = run.status().changes[0].iteration
    assert said == [("finding", 3)] * 2 + [("cleared", changed + 1)] * 2


def test_a_waiting_launch_tells_of_a_split_minibatch_and_ends_with_the_findings(home):
    tiny = [each for each in TINY if not each.startswith("model.")]
    overrides = [*game("Game"), FAULTY, "model.kwargs.room=8", "experiment.max_n_iters=5"]
    done = marltui("launch", "--name", "flat", *tiny, *overrides)
    assert "warning: constant_reward, agent reward\n  Every reward so far has been 1" in done.stdout
    notices = [e.message for e in Run(home / "flat").events.read() if e.kind == "notice"]
    [notice] = [message for message in notices if "out of memory" in message]
    assert "takes each minibatch in 2 pieces, and adds them up to the same gradients" in notice
    status = marltui_json("status", "flat")
    assert status["findings"] == marltui_json("doctor", "flat")["findings"]
    assert status["memory"]["host"]["weights"] > 0
