"""An exported policy acts as the learner does, in a process that has nothing of ours."""

import json
import pickle
import subprocess
import sys
from contextlib import closing

import pytest
import torch

from marltui.errors import UsageError
from marltui.learner.jobs.export import export
from marltui.learner.tensors import take
from tests.learner.support import iterate, make_trainer
from tests.reports.support import checkpointed
from tests.support import EXAMPLES, game, marltui, marltui_json

STEPS = 3
UNSHARED = "experiment.share_policy_params=false"
BLOCKS = "experiment.share_policy_params={agent:[[agent_0,agent_2],[agent_1]]}"
EVERYTHING = [*game("Everything"), "task.kwargs.actions=tuple"]
GRU, LSTM = (["model.hidden_size=8", f"model={name}"] for name in ("gru", "lstm"))
CNN = ["model=cnn", "model.cnn_num_cells=[4]", "model.cnn_kernel_sizes=3", "model.cnn_strides=1"]
BEACONS = ["task=pettingzoo/custom", f"task.env={EXAMPLES}/beacons.py:Beacons", "algorithm=qmix"]
NAVIGATION = ["task=vmas/navigation", "task.n_agents=2"]
INPUTS = [f"experiment.{x}=true" for x in ("observe_agent_id", "observe_last_action")]
INPUTS += ["experiment.frame_stack=3", "experiment.normalize_observations=true"]

# Overrides, the agent to export, and the formats.
CASES = {
    "two-groups": ([], None, ["pt2"]),
    "one-agent": ([UNSHARED, "algorithm=iddpg", *LSTM], "adversary_1", ["pt2", "onnx"]),
    "recurrent": ([*NAVIGATION, UNSHARED, "algorithm=qmix", *GRU], None, ["pt2", "onnx"]),
    "pixels": ([*EVERYTHING, BLOCKS, "algorithm=ippo", *CNN], None, ["pt2", "onnx"]),
    "masked": ([*game("Masked"), "algorithm=isac", "seed=1"], "agent_1", ["pt2", "onnx"]),
    "dico": ([*NAVIGATION, "model=dico", "model.num_cells=[8]"], "agent_1", ["pt2"]),
    "own-model": ([*BEACONS, f"model={EXAMPLES}/beacons.py:Looker", UNSHARED], None, ["pt2"]),
    "inputs": ([*NAVIGATION, UNSHARED, "algorithm=matd3", *INPUTS], None, ["pt2", "onnx"]),
    "one-agents-inputs": (["algorithm=ippo", *GRU, *INPUTS], "adversary_1", ["pt2"]),
    "mat": ([*NAVIGATION, "algorithm=mat", "algorithm.width=8"], None, ["pt2", "onnx"]),
    "gnn": ([*NAVIGATION, UNSHARED, "model=gnn"], None, ["pt2"]),
}

OUTSIDER = """
import pickle, sys
sys.modules |= dict.fromkeys(["marltui", "torchrl", "tensordict", "vmas", "torch_geometric"])
import onnxruntime, torch

def load(path, names):
    if path.endswith(".onnx"):
        session = onnxruntime.InferenceSession(path)
        return lambda *inputs: session.run(None, dict(zip(names, inputs)))
    module = torch.export.load(path).module()
    def call(*inputs):
        outputs = module(*map(torch.from_numpy, inputs))
        return [x.numpy() for x in (outputs if isinstance(outputs, tuple) else [outputs])]
    return call

results = {}
for path, (about, steps) in pickle.load(sys.stdin.buffer).items():
    takes, gives = ([x["name"] for x in about[side]] for side in ("inputs", "outputs"))
    policy, carried, results[path] = load(path, takes), {}, []
    for step in steps:
        outputs = dict(zip(gives, policy(*((step | carried)[name] for name in takes))))
        carried = {k.replace("next_", ""): x for k, x in outputs.items() if "next_" in k}
        results[path].append(outputs)
pickle.dump(results, sys.stdout.buffer)
"""


def named(kind, entries):
    return {kind if len(entries) == 1 else f"{kind}.{k}": x for k, x in entries.items()}


@torch.no_grad()
def played(trainer, agent, batch):
    """What the agents see in a few steps, and what the learner does then, by the file's names."""
    groups = {
        n: g for n, g in trainer.algorithms.items() if agent is None or agent in g.spec.agents
    }
    rnn_states, given, expected = {}, [], []
    for _ in range(STEPS):
        given.append({})
        expected.append({})
        for name, group in groups.items():
            view = take(trainer.collector.view_of(name), slice(batch))
            blank = torch.zeros(*view.alive.shape, group.policy.network.rnn_state_size)
            decision, rnn_states[name] = group.act(view, rnn_states.get(name, blank), "greedy")
            past = group.inputs.past_after(view, decision.action).values()
            memory = torch.cat([rnn_states[name], *(x.flatten(2) for x in past)], -1)
            seen = {entry: view.observation[entry] for entry in group.inputs.env_spec.observation}
            inputs = named("observation", seen)
            inputs |= {"action_mask": view.action_mask, "alive": view.alive, "memory": 0 * memory}
            outputs = named("action", decision.action)
            outputs |= {"next_memory": memory} if memory.numel() else {}
            place = slice(None) if agent is None else group.spec.agents.index(agent)
            prefix = f"{name}." if len(groups) > 1 else ""
            for step, tensors in ((given[-1], inputs), (expected[-1], outputs)):
                step |= {prefix + k: x[:, place].numpy().copy() for k, x in tensors.items()}
        trainer.collector.play("greedy" if group.inputs.past else "explore")
    return given, expected


def test_an_exported_policy_acts_the_same_without_marltui_or_torchrl(tmp_path):
    jobs, expected = {}, {}
    for number, (case, (overrides, agent, formats)) in enumerate(CASES.items()):
        with closing(make_trainer(*overrides)) as trainer:
            for each in trainer.algorithms.values():
                each.settle(trainer.recent(each.spec.name))  # which gives them statistics
            run = checkpointed(case, trainer)
            group = next((n for n, g in trainer.algorithms.items() if agent in g.spec.agents), None)
            steps, actions = played(trainer, agent, batch=(1, 4)[number % 2])  # traced with 2
        for suffix in formats:
            path = tmp_path / f"{case}.{suffix}"
            about = export(run.path, "0001-i0", group, agent, path, onnx=suffix == "onnx")
            jobs[str(path)], expected[str(path)] = (about, steps), actions

    done = subprocess.run(
        [sys.executable, "-I", "-c", OUTSIDER], input=pickle.dumps(jobs), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    torch.testing.assert_close(pickle.loads(done.stdout), expected, rtol=0, atol=1e-5)


SAMPLING = "experiment.evaluation_deterministic_actions=false"
BOLTZMANN = ["algorithm=iql", "algorithm.boltzmann=true", "experiment.exploration_anneal_frames=16"]
BOLTZMANN += ["experiment.exploration_eps_init=9", "experiment.exploration_eps_end=0.7"]


@pytest.mark.parametrize(
    ("overrides", "agent"),
    [
        ([*game("HalfMasked"), "algorithm=ippo"], None),
        ([*game("HalfMasked"), *BOLTZMANN], "agent_1"),
        ([*NAVIGATION, "algorithm=isac"], "agent_0"),
        ([*game("Game"), "algorithm=mat", "algorithm.width=8"], None),
    ],
    ids=["choices", "boltzmann", "vectors", "mat"],
)
def test_a_run_that_evaluates_by_sampling_exports_the_same_distribution(overrides, agent, tmp_path):
    with closing(make_trainer(*overrides, SAMPLING)) as trainer:
        iterate(trainer)
        run, [(name, group)] = checkpointed("a", trainer), trainer.algorithms.items()
        view = take(trainer.collector.view_of(name), [0] * 20_000)
    with torch.no_grad():
        [drawn] = group.act(view, torch.zeros(*view.alive.shape, 0), "sample")[0].action.values()
    own = slice(None), slice(None) if agent is None else group.spec.agents.index(agent)
    given = named(
        "observation", {x: view.observation[x] for x in group.inputs.env_spec.observation}
    )
    given |= {"action_mask": view.action_mask, "alive": view.alive}
    step, jobs = {key: x[own].numpy().copy() for key, x in given.items()}, {}
    for path in (tmp_path / "a.pt2", tmp_path / "a.onnx"):
        about = export(run.path, "0001-i0", name, agent, path, onnx=path.suffix == ".onnx")
        jobs[str(path)] = about, [step, step]
    greedy = export(run.path, "0001-i0", name, agent, tmp_path / "b.pt2", False, greedy=True)
    assert (about["acting"], greedy) == ("sample", about | {"acting": "greedy"})

    seeded = OUTSIDER.replace("results = {}", "results = {}; torch.manual_seed(0)")
    seeded = seeded.replace("\ndef load", "onnxruntime.set_seed(0)\ndef load")
    done = subprocess.run(
        [sys.executable, "-I", "-c", seeded], input=pickle.dumps(jobs), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    for steps in pickle.loads(done.stdout).values():
        first, second = (torch.from_numpy(each["action"]) for each in steps)
        assert not first.equal(second)
        moments = (torch.std_mean(x.float(), 0) for x in (first, drawn[own]))
        torch.testing.assert_close(*moments, rtol=0.03, atol=0.03)
        if not first.is_floating_point():
            assert view.action_mask[own].gather(-1, first[..., None]).all()


@pytest.mark.parametrize(
    ("algorithm", "options", "words"),
    [
        ("ippo", [], "It samples its actions"),
        ("ippo", ["--greedy"], "It acts greedily"),
        ("iql", [], "It acts greedily"),
    ],
)
def test_the_command_says_whether_the_file_samples(algorithm, options, words, tmp_path):
    checkpointed("a", make_trainer(*game("Game"), f"algorithm={algorithm}", SAMPLING))
    assert words in marltui("export", "a", "--out", tmp_path / "a.pt2", *options).stdout
    actions = torch.export.load(tmp_path / "a.pt2").module()(torch.ones(200, 2, 1))
    assert len(actions[:, 0].unique()) == 1 + ("samples" in words)


def test_the_command_saves_one_agents_weights_and_says_what_the_file_takes(tmp_path):
    with closing(make_trainer(UNSHARED)) as trainer:
        checkpointed("tag", trainer)
        group_size = trainer.algorithms["adversary"].policy.n_parameters
    out = tmp_path / "hunter.pt2"
    about = marltui_json("export", "tag", "--agent", "adversary_2", "--out", out)
    assert about["agents"] == {"adversary": ["adversary_2"]}
    assert about["inputs"] == [{"name": "observation", "shape": ["batch", 16], "dtype": "float32"}]
    assert about["outputs"] == [{"name": "action", "shape": ["batch", 2], "dtype": "float32"}]
    program = torch.export.load(out, extra_files=(inside := {"policy.json": ""}))
    assert json.loads(inside["policy.json"]).items() < about.items()
    assert sum(weight.numel() for weight in program.parameters()) == group_size / 3
    assert [path.name for path in tmp_path.iterdir() if path.name != "runs"] == ["hunter.pt2"]

    for wrong, words in (
        (["--group", "adversery", "--out", out], "Did you mean adversary?"),
        (["--group", "agent", "--agent", "adversary_0", "--out", out], "There is no agent"),
        (["--out", tmp_path / "missing" / "a.pt2"], "a folder that exists"),
    ):
        assert words in marltui("export", "tag", *wrong, expect=2).stderr


@pytest.mark.parametrize("override", ["model=gnn", "algorithm=mat"])
def test_an_agent_that_needs_the_others_cant_be_exported_alone(override, tmp_path):
    with closing(make_trainer(*NAVIGATION, override)) as trainer:
        run = checkpointed("a", trainer)
    with pytest.raises(UsageError, match="needs its whole group"):
        export(run.path, "0001-i0", "agents", "agent_0", tmp_path / "a.pt2", onnx=False)
