"""What agents are shown besides their observations: who they are, and what came before."""

from dataclasses import replace

import torch
from torch import Tensor

from marltui.config.experiment import ExperimentConfig
from marltui.errors import UsageError
from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.tensors import Tensors, only_where

AGENT_ID, LAST_ACTION, PREVIOUS = "agent_id", "last_action", "previous."


class Inputs:
    """It adds entries to an observation. Those about the past are zeros as an episode begins."""

    def __init__(self, spec: GroupSpec, experiment: ExperimentConfig, actions: ActionSpace) -> None:
        self.env_spec, self._actions = spec, actions
        n_earlier, n_agents = experiment.frame_stack - 1, len(spec.agents)
        self._stacked = list(spec.observation) if n_earlier else []
        self.past = {
            PREVIOUS + name: (*shape[:-1], n_earlier * shape[-1])
            for name, shape in spec.observation.items()
            if n_earlier
        }
        """The shapes of the entries that one step hands to the next."""
        self.past |= {LAST_ACTION: (actions.n_encoded,)} if experiment.observe_last_action else {}
        ids = {AGENT_ID: (n_agents,)} if experiment.observe_agent_id and n_agents > 1 else {}
        self._has_ids, self._added = bool(ids), ids | self.past
        if taken := self._added.keys() & spec.observation.keys():
            raise UsageError(
                f"Group {spec.name} observes {min(taken)} already. Turn off the key that adds it: "
                "experiment.observe_agent_id, observe_last_action or frame_stack."
            )
        self.spec = replace(spec, observation=spec.observation | self._added)
        """As the networks see the group."""

    def shown(self, view: View, past: Tensors | None = None, agents: slice = slice(None)) -> View:
        """The env's view with the entries added. `agents` are those that it holds."""
        if not self._added:
            return view
        added = self._no_past(view) if past is None else past
        if self._has_ids:
            ids = torch.eye(len(self.spec.agents), device=view.alive.device)[agents]
            added = {AGENT_ID: ids.expand(*view.alive.shape, -1)} | added
        return view._replace(observation=view.observation | added)

    def past_after(self, view: View, action: Tensors) -> Tensors:
        """From a view as it was shown, and the action taken in it."""
        past = {}
        for name in self._stacked:
            latest, earlier = view.observation[name], view.observation[PREVIOUS + name]
            past[PREVIOUS + name] = torch.cat([latest, earlier], -1)[..., : earlier.shape[-1]]
        if LAST_ACTION in self.past:
            past[LAST_ACTION] = self._actions.encode(action)
        return {name: only_where(view.alive, entry) for name, entry in past.items()}

    def _no_past(self, view: View) -> Tensors:
        def zeros(name: str, shape: tuple[int, ...]) -> Tensor:
            like = view.observation.get(name.removeprefix(PREVIOUS))
            dtype = torch.float if like is None else like.dtype
            return view.alive.new_zeros(*view.alive.shape, *shape, dtype=dtype)

        return {name: zeros(name, shape) for name, shape in self.past.items()}
