"""What agents are shown besides their observations: who they are, and what came before."""

from dataclasses import replace

import torch
from torch import Tensor

from marltui.config.schema import Config
from marltui.config.sections.models import CustomModelConfig, DicoConfig
from marltui.errors import UsageError
from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.tensors import Tensors, only_where

AGENT_ID, LAST_ACTION, PREVIOUS = "agent_id", "last_action", "previous."
# Of `observe_agent_id=auto`. It is fixed, so that a policy fits any number of agents.
N_AUTO_IDS = 8


class Inputs:
    """Adds entries to an observation. Entries about the past are zeros as an episode begins."""

    def __init__(self, spec: GroupSpec, config: Config, actions: ActionSpace) -> None:
        self.env_spec, self._actions, experiment = spec, actions, config.experiment
        n_earlier, n_agents = experiment.frame_stack - 1, len(spec.agents)
        self._stacked = list(spec.observation) if n_earlier else []
        self.past = {
            PREVIOUS + name: (*shape[:-1], n_earlier * shape[-1])
            for name, shape in spec.observation.items()
            if n_earlier
        }
        """The shapes of the entries that one step hands to the next."""
        self.past |= {LAST_ACTION: (actions.n_encoded,)} if experiment.observe_last_action else {}
        n_ids = _n_ids(spec, config)
        self._added = ({AGENT_ID: (n_ids,)} if n_ids else {}) | self.past
        with torch.device("cpu"):  # `plan` has another default, which holds no values
            self.ids = torch.eye(n_ids or 1)[torch.arange(n_agents) % (n_ids or 1), :n_ids]
        self._ids_by_device: dict[torch.device, Tensor] = {}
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
        if AGENT_ID in self._added:
            ids = self._ids_on(view.alive.device)[agents]
            added = {AGENT_ID: ids.expand(*view.alive.shape, -1)} | added
        return view._replace(observation=view.observation | added)

    def take_ids(self, ids: Tensor) -> None:
        """Those that the weights were trained with, unless they are of another width."""
        if ids.shape == self.ids.shape:
            for own in (self.ids, *self._ids_by_device.values()):
                own.copy_(ids)

    def past_after(self, view: View, action: Tensors) -> Tensors:
        """From a view as it was shown, and the action taken in it."""
        past = {}
        for name in self._stacked:
            latest, earlier = view.observation[name], view.observation[PREVIOUS + name]
            past[PREVIOUS + name] = torch.cat([latest, earlier], -1)[..., : earlier.shape[-1]]
        if LAST_ACTION in self.past:
            past[LAST_ACTION] = self._actions.encode(action)
        return {name: only_where(view.alive, entry) for name, entry in past.items()}

    def _ids_on(self, device: torch.device) -> Tensor:
        """They are kept, since a capture can't copy from the host."""
        if device not in self._ids_by_device:
            self._ids_by_device[device] = self.ids.to(device)
        return self._ids_by_device[device]

    def _no_past(self, view: View) -> Tensors:
        def zeros(name: str, shape: tuple[int, ...]) -> Tensor:
            like = view.observation.get(name.removeprefix(PREVIOUS))
            dtype = torch.float if like is None else like.dtype
            return view.alive.new_zeros(*view.alive.shape, *shape, dtype=dtype)

        return {name: zeros(name, shape) for name, shape in self.past.items()}


def _n_ids(spec: GroupSpec, config: Config) -> int:
    if (given := config.experiment.observe_agent_id) != "auto":
        return len(spec.agents) if given and len(spec.agents) > 1 else 0
    # The user's model takes a lone entry as a tensor, and several as a dict.
    firsts = (model.stages[0] for model in (config.model, config.critic_model))
    is_users = any(isinstance(first, CustomModelConfig) for first in firsts)
    # With IDs, DiCo's shared network would add diversity that it doesn't control.
    is_dico = isinstance(config.model, DicoConfig)
    return 0 if is_users or is_dico or AGENT_ID in spec.observation else N_AUTO_IDS
