"""A BenchMARL callback. `python -m marltui_track.benchmarl` is `benchmarl.run` with it."""

from __future__ import annotations

import runpy
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from benchmarl.experiment import Callback, Experiment

import marltui_track as track

_FILE = "experiment.pt"


class Track(Callback):  # type: ignore[misc]
    """This callback's checkpoints have the optimizers, which BenchMARL's own leave out."""

    def __init__(self) -> None:
        super().__init__()
        self._row: dict[str, list[float]] = defaultdict(list)

    def __reduce__(self) -> tuple[Any, ...]:
        return Track, ()  # BenchMARL pickles its callbacks

    def on_setup(self) -> None:
        """BenchMARL sets its counters to 0 after this, so a checkpoint has to wait for `run`."""
        run = self.experiment.run

        def connect_and_run() -> None:
            self._connect()
            run()

        self.experiment.run = connect_and_run

    def _connect(self) -> None:
        experiment = self.experiment
        track.describe(
            task=f"{experiment.environment_name}/{experiment.task_name}",
            algorithm=experiment.algorithm_name,
            seed=experiment.seed,
            iterations=experiment.config.get_max_n_iters(experiment.on_policy),
        )
        if track.restored:
            self._load(track.restored)
        track.on_checkpoint(self._save)
        track.setting("lr", experiment.config.lr, self._set_lr)
        # No callback comes at the end of an iteration, once its counter has moved. This call does.
        commit = experiment.logger.commit

        def end_iteration() -> None:
            commit()
            row, self._row = self._row, defaultdict(list)
            track.log({key: fmean(values) for key, values in row.items()}, experiment.total_frames)

        experiment.logger.commit = end_iteration

    def on_batch_collected(self, batch: Any) -> None:
        over = batch.get(("next", "done")).squeeze(-1)
        totals = []
        for group, agents in self.experiment.group_map.items() if over.any() else ():
            returns = _by_agent(batch, group, "episode_reward", len(agents))[over]
            self._note_returns("return", group, agents, returns)
            self._row[f"return_std/{group}"].append(returns.std(0, unbiased=False).mean().item())
            totals.append(returns.sum(-1).mean().item())
        if totals:
            self._row["team_return"].append(sum(totals))
            self._row["episodes"].append(over.sum().item())

    def on_train_end(self, training_td: Any, group: str) -> None:
        for key, values in training_td.items():
            name = key.replace("grad_norm_loss_", "grad_norm_")
            family = next((x for x in ("loss", "grad_norm") if name.startswith(f"{x}_")), None)
            own = f"{family}/{group}/{name[len(family) + 1 :]}" if family else f"{name}/{group}"
            self._row[own].append(values.float().mean().item())

    def on_evaluation_end(self, rollouts: list[Any]) -> None:
        for group, agents in self.experiment.group_map.items() if rollouts else ():
            rewards = (_by_agent(x, group, "reward", len(agents)) for x in rollouts)
            returns = torch.stack([each.sum(0) for each in rewards])
            self._note_returns("eval_return", group, agents, returns)

    def _note_returns(self, family: str, group: str, agents: list[str], returns: Any) -> None:
        self._row[f"{family}/{group}"].append(returns.mean().item())
        for place, agent in enumerate(agents):
            self._row[f"{family}/{group}/{agent}"].append(returns[:, place].mean().item())

    def _optimizers(self) -> dict[str, Any]:
        by_group = self.experiment.optimizers.items()
        return {f"{group}/{name}": x for group, own in by_group for name, x in own.items()}

    def _set_lr(self, lr: float) -> None:
        for optimizer in self._optimizers().values():
            for parameters in optimizer.param_groups:
                parameters["lr"] = lr

    def _save(self, folder: Path) -> None:
        optimizers = {name: each.state_dict() for name, each in self._optimizers().items()}
        state = {"experiment": self.experiment.state_dict(), "optimizers": optimizers}
        torch.save(state, folder / _FILE)

    def _load(self, folder: Path) -> None:
        """The checkpoint is a pickle, as BenchMARL's are, and one that this same command wrote."""
        state = torch.load(folder / _FILE, weights_only=False)
        self.experiment.load_state_dict(state["experiment"])
        for name, optimizer in self._optimizers().items():
            optimizer.load_state_dict(state["optimizers"][name])


def _by_agent(steps: Any, group: str, key: str, n_agents: int) -> Any:
    """Returns `[..., agents]`. What is at the root, as in SMACv2, counts for each agent."""
    if (own := steps.get(("next", group, key), None)) is not None:
        return own.squeeze(-1)
    shared = steps.get(("next", key))
    return shared.expand(*shared.shape[:-1], n_agents)


def main() -> None:
    build = Experiment.__init__

    def build_with_track(self: Any, *args: Any, callbacks: Any = None, **kwargs: Any) -> None:
        build(self, *args, callbacks=[*(callbacks or ()), Track()], **kwargs)

    Experiment.__init__ = build_with_track
    runpy.run_module("benchmarl.run", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    import_module("marltui_track.benchmarl").main()  # under its own name, which pickle can find
