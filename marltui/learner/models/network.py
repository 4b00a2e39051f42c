"""A group's policy or critic: its inputs, put together, go through one stage after another."""

import math
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from marltui.config.sections.experiment import ExperimentConfig
from marltui.config.sections.models import CnnConfig, CustomModelConfig, ModelConfig, SequenceConfig
from marltui.errors import UsageError
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import GroupSpec, Shapes
from marltui.learner.models.joining import join_agents, join_from_each
from marltui.learner.models.mlp import features, n_features
from marltui.learner.models.moments import Normaliser
from marltui.learner.models.other_groups import VECTOR, OtherInputs, Others
from marltui.learner.models.stacked import Blocks
from marltui.learner.models.stages import (
    GroupStage,
    Stage,
    make_stage,
    sees_group,
    takes_agents_apart,
)
from marltui.learner.tensors import Tensors, take


class Options(NamedTuple):
    """What the experiment asks of all its networks."""

    normalised: bool | Literal["auto"] = False
    orthogonal: bool = False
    agent_specific: bool | Literal["auto"] = False

    @classmethod
    def of(cls, experiment: ExperimentConfig) -> "Options":
        return cls(
            experiment.normalize_observations,
            experiment.orthogonal_init,
            experiment.agent_specific_critics,
        )


PLAIN, NO_OTHERS = Options(), Others()
# An agent-specific critic takes a pass for each agent, so `auto` leaves out larger groups.
MOST_SPECIFIC_AGENTS = 8


class Part(NamedTuple):
    """What a stage was built from."""

    config: ModelConfig
    shapes: Shapes
    n_outputs: int


class Network(nn.Module):
    """From a view, `[batch, time, agents, ...]`, to `[batch, time, agents, n_outputs]`.

    A centralised one takes the global state, or else all agents' observations, and all agents'
    actions. `n_actions` and `n_partners` are the widths of those two optional inputs; the second
    differs from agent to agent even in a centralised network. What it takes of `others` comes last.
    With `per_agent`, its last layer has outputs for every agent, and each takes its own.
    An agent-specific one has a pass for each agent instead, with that agent first in what it joins.
    `n_values` more outputs, which only `with_values` gives, make a policy its own critic.
    """

    advantage_scale = 1.0
    """On Q-values less their mean. Below 1, what all actions have in common is learned first."""

    def __init__(
        self,
        config: ModelConfig,
        spec: GroupSpec,
        n_outputs: int,
        blocks: Blocks,
        options: Options = PLAIN,
        *,
        centralised: bool = False,
        per_agent: bool = False,
        n_actions: int = 0,
        n_partners: int = 0,
        others: Others = NO_OTHERS,
        n_values: int = 0,
    ) -> None:
        super().__init__()
        first = config.stages[0]
        self.n_actions, self._widths = n_actions, {"action": n_actions, "partners": n_partners}
        self._joins = centralised and not takes_agents_apart(first)
        self._takes_state = self._joins and bool(spec.state)
        seen = spec.state if self._takes_state else spec.observation
        is_users = isinstance(first, CustomModelConfig)
        # The user's model may rely on what its inputs mean, as an embedding does.
        normalised = not is_users if options.normalised == "auto" else options.normalised
        self.normaliser = Normaliser(seen if normalised else {})
        n_agents, specific = len(spec.agents), options.agent_specific
        if specific == "auto":
            specific = not is_users and n_agents <= MOST_SPECIFIC_AGENTS
        self.is_agent_specific = specific and self._joins and not spec.state and n_agents > 1
        has_a_row_each = self.is_agent_specific or (centralised and sees_group(first))
        self._own_outputs = n_outputs if per_agent and not has_a_row_each else 0
        self.n_values = n_values
        n_outputs += n_values
        n_outputs *= n_agents if self._own_outputs else 1
        shapes = ({} if self._takes_state else spec.observation) | _input("action", n_actions)
        if self._joins:
            shapes = {k: (*shape[:-1], shape[-1] * n_agents) for k, shape in shapes.items()}
            shapes |= _input("place", n_agents * self.is_agent_specific)
        elif n_partners and centralised:
            raise UsageError(
                f"A critic with an input for each agent, as under coupled_discrete_values=false, "
                f"can't take layers/{first.name} as its first layer, which pools the agents."
            )
        shapes = (spec.state if self._takes_state else {}) | shapes | _input("partners", n_partners)

        # The user's model takes a lone input as a tensor, so that has to stay the only one.
        self._lone = next(iter(shapes)) if is_users and len(shapes) == 1 else None
        if self._lone and len(shapes[self._lone]) > 1:
            others = NO_OTHERS
        images = [x[:2] for x in shapes.values() if len(x) == 3 and isinstance(first, CnnConfig)]
        self.others = OtherInputs(others, not self._takes_state, normalised, images)
        shapes |= self.others.shapes
        if self._lone and VECTOR in self.others.shapes:
            shapes = {self._lone: (n_features(shapes.values()),)}

        between = config.intermediate_sizes if isinstance(config, SequenceConfig) else []
        self.stages: list[Stage] = []
        self.parts: list[Part] = []
        for stage, width in zip(config.stages, [*between, n_outputs], strict=True):
            made = make_stage(stage, shapes, spec.observation, width, blocks, centralised)
            self.stages.append(made)
            self.parts.append(Part(stage, shapes, width))
            self.add_module(f"l{len(self.stages)}", made)
            shapes, centralised = {"features": (width,)}, False
        self.rnn_state_size = sum(stage.rnn_state_size for stage in self.stages)
        if options.orthogonal:
            self._orthogonalise()

    @property
    def sees_neighbours(self) -> bool:
        """Whether a policy's outputs for an agent depend on what the others observe."""
        return any(isinstance(x, GroupStage) and x.has_edges for x in self.stages)

    def forward(self, view: View, rnn_state: Tensor | None = None, **given: Tensor) -> Tensor:
        return self.advance(view, rnn_state, **given)[0]

    def advance(
        self, view: View, rnn_state: Tensor | None, **given: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Also returns the RNN state after the last step: `[batch, agents, rnn_state_size]`."""
        outputs, rnn_state = self._all_outputs(view, rnn_state, given)
        outputs = outputs[..., : -self.n_values] if self.n_values else outputs
        if self.advantage_scale != 1:
            outputs = outputs.mean(-1, keepdim=True).lerp(outputs, self.advantage_scale)
        return outputs, rnn_state

    def with_values(self, view: View, rnn_state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        outputs, _ = self._all_outputs(view, rnn_state, {})
        return outputs[..., : -self.n_values], outputs[..., -self.n_values :]

    def _all_outputs(
        self, view: View, rnn_state: Tensor | None, given: Tensors
    ) -> tuple[Tensor, Tensor]:
        if any(isinstance(x, dict) for x in given.values()):
            raise TypeError(
                "a network takes an action as a tensor, like self.actions.encode(action)"
            )
        inputs = self._inputs(view, {name: x for name, x in given.items() if x.shape[-1]})
        if rnn_state is None:
            # Not `len`, which would fix an exported policy's batch size.
            rnn_state = torch.zeros(
                view.alive.shape[0], 1, self.rnn_state_size, device=view.alive.device
            )
        rnn_states = list(rnn_state.split([stage.rnn_state_size for stage in self.stages], -1))
        for position, stage in enumerate(self.stages):
            outputs, rnn_states[position] = stage(inputs, view, rnn_states[position])
            inputs = {"features": outputs}
        n_agents = view.alive.shape[-1]
        rnn_state = torch.cat([each.expand(-1, n_agents, -1) for each in rnn_states], -1)
        outputs = outputs.expand(-1, -1, n_agents, -1)
        if self._own_outputs:
            by_agent = outputs.unflatten(-1, (-1, self._own_outputs))
            outputs = by_agent.diagonal(dim1=-3, dim2=-2).transpose(-1, -2)
        return outputs, rnn_state

    def branching(self, view: View, taken: Tensors, **given: Tensor) -> Tensor:
        """Each step's outputs for `given`, after a past in which those inputs were `taken`."""
        if not self.rnn_state_size:
            return self(view, **given)  # type: ignore[no-any-return]
        outputs, rnn_state = [], None
        for time in range(view.alive.shape[1]):
            seen, past, now = take((view, taken, given), (slice(None), slice(time, time + 1)))
            outputs.append(self(seen, rnn_state, **now))
            as_taken = {k: x._replace(instead=x.action) for k, x in seen.others.items()}
            seen = seen._replace(others=as_taken)
            rnn_state = self.advance(seen, rnn_state, **past)[1]
        return torch.cat(outputs, 1)

    def follow(self, view: View, is_step: Tensor) -> None:
        """Add these views to the statistics that its inputs are normalised by."""
        self.others.follow(view, is_step)
        if self._takes_state:
            self.normaliser.add(view.state, is_step)
        else:
            self.normaliser.add(view.observation, view.alive & is_step[..., None])

    @torch.no_grad()
    def scale_outputs(
        self, factor: float | Tensor, shift: Tensor | None = None, of_values: bool = False
    ) -> None:
        """A GNN's or a user's own last layer is left as it is."""
        if (layer := self._last_layer) is not None:
            part = slice(-self.n_values, None) if of_values else slice(-self.n_values or None)
            for weight in layer.parameters():
                weight[:, part].mul_(factor)
            if shift is not None and layer.bias is not None:
                layer.bias[:, part].add_(shift)

    @torch.no_grad()
    def rehearse(self, view: View) -> None:
        """A pass that changes nothing, so that a model that can't work fails at launch."""
        view = take(view, slice(1))
        given = {
            name: view.alive.new_zeros(*view.alive.shape, width).float()
            for name, width in self._widths.items()
        }
        self.eval()(view, **given)
        self.train()

    def _inputs(self, view: View, given: Tensors) -> Tensors:
        own = {name: given.pop(name) for name in ["partners"] if name in given}
        own_action = given.pop("own_action", None)
        seen = self.normaliser(view.state if self._takes_state else view.observation)
        inputs: Tensors = ({} if self._takes_state else seen) | given
        if self.is_agent_specific:
            inputs = _from_each(inputs, view.alive, own_action)
        elif self._joins:
            inputs = {name: join_agents(x, view.alive) for name, x in inputs.items()}
        inputs = {**(seen if self._takes_state else {}), **inputs, **own}
        if not self.others.shapes:
            return inputs
        inputs |= self.others(view)
        if not self._lone:
            return inputs
        n_agents = max(x.shape[2] for x in inputs.values())
        each = (x.expand(-1, -1, n_agents, *x.shape[3:]) for x in inputs.values())
        return {self._lone: features(each, n_leading=3)}

    @property
    def _last_layer(self) -> Any:
        module = self.stages[-1].stacked.module
        module = getattr(module, "group", module)
        head = getattr(module, "head", getattr(module, "mlp", None))
        return head[-1] if isinstance(head, nn.Sequential) else None

    @torch.no_grad()
    def _orthogonalise(self) -> None:
        """With a gain of √2, and of 1 in the last layer. A user's own layers keep their weights."""
        for path, layer in self.named_modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and ".own" not in path:
                for block in layer.weight:
                    nn.init.orthogonal_(block, 1 if layer is self._last_layer else math.sqrt(2))
                if layer.bias is not None:
                    layer.bias.zero_()


class Ensemble(nn.ModuleList):
    """Networks of one shape, whose outputs are stacked in front."""

    def forward(self, view: View, **given: Tensor) -> Tensor:
        return torch.stack([network(view, **given) for network in self])

    def branching(self, view: View, taken: Tensors, **given: Tensor) -> Tensor:
        return torch.stack([Network.branching(x, view, taken, **given) for x in self])  # type: ignore[arg-type]


def _from_each(inputs: Tensors, alive: Tensor, own_action: Tensor | None) -> Tensors:
    """With `own_action`, each agent is the only one to depart from `action`."""
    joined = {name: join_from_each(x, alive) for name, x in inputs.items()}
    if own_action is not None:
        partners = joined["action"][..., own_action.shape[-1] :]
        joined["action"] = torch.cat([own_action, partners], -1)
    # Agents that observe the same may still have different rewards.
    places = torch.eye(alive.shape[-1], device=alive.device).expand(*alive.shape, -1)
    return joined | {"place": places}


def _input(name: str, width: int) -> dict[str, tuple[int, ...]]:
    return {name: (width,)} if width else {}
