"""Callbacks as users would write them, right and wrong."""

import sys
import threading
from collections import defaultdict
from pathlib import Path

import torch


class Diary:
    def __init__(self):
        Diary.calls = []

    def on_start(self, run):
        self.calls.append(("start", run.iteration))

    def on_batch(self, run, group, rows):
        self.calls.append(("batch", run.iteration, group, int(rows.live.sum())))

    def on_loss(self, run, group, batch):
        self.calls.append(("loss", run.iteration, group))

    def on_evaluation(self, run):
        self.calls.append(("evaluation", run.iteration, "eval_team_return" in run.metrics))

    def on_iteration_end(self, run):
        self.calls.append(("iteration_end", run.iteration, run.metrics["frames"]))


class Counter:
    def __init__(self, step=1):
        self.step, self.total = step, torch.zeros(())

    def on_iteration_end(self, run):
        self.total += self.step
        run.log(f"total/{self.step}", self.total)

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


class Steersman(Counter):
    def on_iteration_end(self, run):
        super().on_iteration_end(run)
        if run.iteration == 2:
            run.set("experiment.lr=0.125")
            run.share(False, group="adversary")
        if run.iteration == 4:
            run.stop()

    def on_end(self, run):
        (run.path / "farewell").write_text(str(run.iteration))


class Bribe:
    def on_batch(self, run, group, rows):
        rows.reward[:] = 7


class Decay:
    def on_loss(self, run, group, batch):
        outputs = run.algorithms[group].policy(batch.now.view)
        run.log("calls", 1)
        return {"decay": 1.5 * batch.mean(outputs.square().sum(-1))}


class CapturableDecay(Decay):
    capturable = True


class Flaky(Counter):
    """Raises in the third iteration, for as long as a file is there."""

    def __init__(self, hook, file):
        super().__init__()
        self.hook, self.file = hook, Path(file)

    def on_batch(self, run, group, rows):
        self.perhaps_raise("on_batch", run.iteration == 2 and group == "agent")

    def on_loss(self, run, group, batch):
        self.total += 0.5
        self.perhaps_raise("on_loss", run.iteration == 2 and group == "agent")

    def on_iteration_end(self, run):
        super().on_iteration_end(run)
        self.perhaps_raise("on_iteration_end", run.iteration == 2)

    def perhaps_raise(self, hook, due):
        if hook == self.hook and due and self.file.exists():
            raise ValueError("out of coffee")


class Misspelt:
    def on_iteration_end(self, run):
        run.set("experiment.lrr=0.1")


class Deaf:
    def on_iter_end(self, run):
        pass


class Quitter:
    def on_iteration_end(self, run):
        sys.exit(3)


class Pauser:
    def on_iteration_end(self, run):
        run.pause()


class Wordy:
    def on_iteration_end(self, run):
        run.log("mood", "good")


class Unsavable(Counter):
    def state_dict(self):
        return {"handle": iter([])}


class HalfSaved:
    def state_dict(self):
        return {}


class Usurper:
    def on_loss(self, run, group, batch):
        return {"critic": torch.zeros(())}


class Guesser:
    def on_iteration_end(self, run):
        run.log("gap", run.metrics["eval_team_return"])


class Scribe:
    """It has no `state_dict`, and holds things that can't be saved beside things that can."""

    def __init__(self, folder, token, weights):
        self.folder, self.token, self.weights = Path(folder), token, torch.tensor(weights)
        self.session = {"token": token, "calls": 0}
        self.nested = defaultdict(lambda: defaultdict(int))
        self.count, self.opened, self.file = 0, False, None
        self.lock, self.loop = threading.Lock(), []
        self.loop.append(self.loop)

    def on_start(self, run):
        self.header, self.group = f"Bearer {self.token}", run.algorithms["agent"]

    def on_iteration_end(self, run):
        if not self.opened:
            self.file, self.opened = (self.folder / "notes").open("a", buffering=1), True
        self.count += 1
        self.session["calls"] += 1
        self.nested["even" if self.count % 2 else "odd"][self.count] += 1
        if not hasattr(self, "tally"):
            self.tally = defaultdict(list)
        self.tally[self.count].append(self.session["token"])
        print(self.count, self.session["calls"], len(self.tally), self.tally[1], file=self.file)


class Slotted:
    __slots__ = ("count",)

    def on_iteration_end(self, run):
        self.count = getattr(self, "count", 0) + 1
        run.log("count", self.count)
