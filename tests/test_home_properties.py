"""One home, through a drawn sequence of all that people do to one.

After each step nothing that wasn't named is gone, and each reference gives the weights that it was
made for, or a plain refusal. The steps are real runs, so each sequence has each kind of step twice,
where Hypothesis would need hundreds of sequences to get as far.
"""

import random
import shutil
from dataclasses import dataclass, field

import pytest

import marltui as api
from marltui.config.composing.compose import compose
from marltui.errors import MarltuiError
from marltui.runs.home import all_runs, find_run, home
from marltui.runs.sources import find_source
from marltui.runs.state.checkpoints import checksum
from marltui.runs.studies import StudyFolder
from tests.support import DUEL, TINY, marltui, marltui_json

SMALL = [*TINY, *DUEL, "experiment.max_n_iters=1", "experiment.evaluation=false"]
# Each begins another, so that a prefix would reach the wrong one.
NAMES = ["a", "ab", "abc", "b", "b1", "b10", "c", "c2", "c20", "d", "d3", "d30"]


def weights_of(checkpoint):
    return checksum(checkpoint.path / "tensors.safetensors")


@dataclass
class Known:
    """What the test knows of a run, without asking marltui again."""

    checkpoints: dict
    sources: dict = field(default_factory=dict)
    """The weights that each key of its config stands for."""
    parent: "Known | None" = None
    trial_of: "Known | None" = None
    search: str | None = None


class Home:
    def __init__(self, seed, folder, monkeypatch):
        self.random, self.folder, self.monkeypatch = random.Random(seed), folder, monkeypatch
        self.runs, self.searches, self.references = {}, {}, {}
        self.seeds, self.freed = iter(range(100)), []

    def launch(self, key=None, name=None):
        name, source = name or self.new_name(), key and self.pick()
        given = [f"{key}={source}"] if key else []
        api.launch(*SMALL, *given, f"seed={next(self.seeds)}", name=name).wait()
        self.note(name, sources={key: self.newest(source)} if key else {})

    def init_from(self):
        self.launch("init_from")

    def plays(self):
        self.launch("groups.blue.plays")

    def fork(self):
        parent, name, opponent = self.pick(), self.new_name(), self.pick()
        more = f"experiment.max_n_iters={api.Run(parent).status()['iteration'] + 1}"
        api.Run(parent).fork(more, f"groups.blue.plays={opponent}", name=name).wait()
        sources = self.runs[parent].sources | {"groups.blue.plays": self.newest(opponent)}
        self.note(name, sources=sources, parent=self.runs[parent])

    def trial(self):
        run = self.runs[name := self.pick()]
        found = marltui_json("try", name, "experiment.lr=0.1", "--iterations", 1, "--seeds", 2)
        self.forget(lambda each: each.trial_of is run)
        for fork in found["runs"]:
            self.note(fork, sources=run.sources, parent=run, trial_of=run)

    def search(self):
        name, source = f"s{next(self.seeds)}", self.pick()
        words = [*SMALL, f"init_from={source}", "experiment.lr=interval(0.001,0.01)"]
        found = marltui_json("search", *words, "--trials", 2, "--confirm", 0, "--name", name)
        self.searches[name] = self.newest(source)
        for each in found["trials"]:
            self.note(each["run"], sources={"init_from": self.newest(source)}, search=name)

    def rename(self):
        old, new = self.pick(), self.new_name()
        marltui("rename", old, new)
        self.runs[new] = self.runs.pop(old)
        self.freed.append(old)

    def rm(self):
        for prefix in {x[:-1] for x in self.runs if x[:-1] in NAMES} - self.runs.keys():
            marltui("rm", prefix, "--yes", expect=2)
        if len(self.usable()) > 1:
            marltui("rm", name := self.pick(preferring=self.references.values()), "--yes")
            gone = self.runs.pop(name)
            self.forget(lambda each: each.trial_of is gone)
            self.freed.append(name)

    def gc(self):
        name = self.pick()
        marltui("gc", name, "--yes")
        left = {x.id for x in find_run(name).checkpoints.saved()}
        assert max(self.runs[name].checkpoints) in left
        self.runs[name].checkpoints = {
            k: x for k, x in self.runs[name].checkpoints.items() if k in left
        }

    def reuse_a_name(self):
        self.launch(name=next((x for x in reversed(self.freed) if x not in self.runs), None))

    def move_the_home(self):
        """A copy takes its place, and the old one must then be left as it is."""
        old, new = home(), self.folder / f"home{next(self.seeds)}"
        shutil.copytree(old, new, symlinks=True)
        if self.random.random() < 0.5:
            shutil.rmtree(old)
        self.monkeypatch.setenv("MARLTUI_HOME", str(new))

    def check(self):
        assert {run.id for run in all_runs()} == self.runs.keys()
        for name, known in self.runs.items():
            run = find_run(name)
            assert {x.id: weights_of(x) for x in run.checkpoints.saved()} == known.checkpoints
            named = compose([], run.path / "config.yaml").other_runs
            stored = compose([], shutil.copy(run.path / "config.yaml", self.folder / "c.yaml"))
            assert named.keys() == known.sources.keys()
            for key, reference in stored.other_runs.items():
                assert weights_of(find_source(named[key]).checkpoint) == known.sources[key]
                assert weights_of(find_source(reference, run.path).checkpoint) == known.sources[key]
                self.references[reference] = known.sources[key]
            present = [k for k, x in self.runs.items() if x is known.parent]
            parent = run.status().parent
            assert [parent] == present if present else parent not in self.runs
        for reference, weights in self.references.items():  # as in a config that was saved
            try:
                assert weights_of(find_source(reference).checkpoint) == weights
            except MarltuiError as error:
                assert "has been deleted" in str(error)  # noqa: PT017
                assert not any(weights in x.sources.values() for x in self.runs.values())
        for name, weights in self.searches.items():
            members = {k for k, x in self.runs.items() if x.search == name}
            if members:
                folder = StudyFolder(name)
                assert {run.id for run in folder.read_current().members()} == members
                reference = compose([], folder.best_path).init_from
                assert weights_of(find_source(reference).checkpoint) == weights

    def note(self, name, **about):
        saved = find_run(name).checkpoints.saved()
        self.runs[name] = Known({each.id: weights_of(each) for each in saved}, **about)

    def forget(self, is_named):
        self.runs = {name: each for name, each in self.runs.items() if not is_named(each)}

    def newest(self, name):
        return self.runs[name].checkpoints[max(self.runs[name].checkpoints)]

    def usable(self):
        return sorted(name for name, each in self.runs.items() if each.checkpoints)

    def pick(self, preferring=()):
        named = [x for x in self.usable() if self.newest(x) in preferring]
        return self.random.choice(named or self.usable())

    def new_name(self):
        return self.random.choice([name for name in NAMES if name not in self.runs])


STEPS = ["fork", "init_from", "plays", "trial", "search", "rename", "rm", "gc"]
STEPS += ["reuse_a_name", "move_the_home"]


@pytest.mark.parametrize("seed", [0])
def test_nothing_is_lost_and_no_reference_goes_astray(seed, tmp_path, monkeypatch):
    model = Home(seed, tmp_path, monkeypatch)
    for step in [
        "launch",
        "launch",
        *model.random.sample(2 * STEPS, 2 * len(STEPS)),
        "rm",
        "rename",
    ]:
        print(step, list(model.runs))
        getattr(model, step)()
        model.check()
