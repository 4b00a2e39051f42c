"""One torch_geometric convolution over a graph whose nodes are a group's agents."""

import inspect

import torch
from torch import Tensor, nn

from marltui.config.sections.models import GnnConfig
from marltui.errors import UsageError, suggest
from marltui.learner.envs.spec import Shapes
from marltui.learner.models.mlp import features, n_features
from marltui.learner.tensors import Tensors
from marltui.learner.user_code import load


class Gnn(nn.Module):
    """From the whole group's `[batch, agents, ...]` to `[batch, agents, n_outputs]`.

    Positions and velocities come from the observation, so they reach any layer of a sequence.
    """

    def __init__(self, config: GnnConfig, shapes: Shapes, observed: Shapes, n_outputs: int) -> None:
        super().__init__()
        self._config = config
        self._position = _find(config.position_key, config.pos_features, observed)
        self._velocity = _find(config.velocity_key, config.vel_features, observed)
        hidden = self._position if config.exclude_pos_from_node_features else None
        self._node_keys = [name for name in shapes if name != hidden]

        layer, options = load(config.gnn_class), dict(config.gnn_kwargs or {})
        # Each edge has the two agents' offset, their distance, and their relative velocity.
        edge_size = n_features(observed[key] for key in self.geometry_keys) + bool(self._position)
        self._takes_edges = edge_size > 0 and "edge_dim" in inspect.signature(layer).parameters
        if self._takes_edges:
            options["edge_dim"] = edge_size
        n_inputs = n_features(shapes[name] for name in self._node_keys)
        self.convolution = layer(in_channels=n_inputs, out_channels=n_outputs, **options)
        self._n_outputs = n_outputs

    @property
    def geometry_keys(self) -> list[str]:
        return [key for key in (self._position, self._velocity) if key]

    @property
    def has_edges(self) -> bool:
        """Whether any can join two different agents."""
        return self._config.topology != "empty"

    def forward(self, given: tuple[Tensors, Tensor, Tensors]) -> Tensor:
        inputs, alive, observation = given
        nodes = features((inputs[name] for name in self._node_keys), n_leading=2)
        graph, source, target = self._adjacency(alive, observation).nonzero(as_tuple=True)
        edges = torch.stack([source, target]) + graph * alive.shape[1]
        options = {}
        if self._takes_edges:
            ends = [observation[key] for key in self.geometry_keys]
            offsets = [values[graph, source] - values[graph, target] for values in ends]
            distance = [offsets[0].norm(dim=-1, keepdim=True)] if self._position else []
            options["edge_attr"] = torch.cat([offsets[0], *distance, *offsets[1:]], -1)
        outputs: Tensor = self.convolution(nodes.flatten(0, 1), edges, **options)
        if outputs.shape[-1] != self._n_outputs:
            raise UsageError(
                f"{self._config.gnn_class} gives {outputs.shape[-1]} outputs for out_channels="
                f"{self._n_outputs}. With several heads, add concat: false to gnn_kwargs."
            )
        return outputs.view(*alive.shape, -1)

    def _adjacency(self, alive: Tensor, observation: Tensors) -> Tensor:
        linked = alive[:, :, None] & alive[:, None, :]
        own = torch.eye(alive.shape[1], dtype=torch.bool, device=alive.device)
        if self._config.topology == "empty":
            linked = linked & own
        elif self._config.topology == "from_pos" and self._position and self._config.edge_radius:
            position = observation[self._position]
            linked = linked & (torch.cdist(position, position) <= self._config.edge_radius)
        return linked if self._config.self_loops else linked & ~own


def _find(key: str | None, size: int | None, observed: Shapes) -> str | None:
    """The observation entry whose dotted name ends in this key."""
    if key is None:
        return None
    found = next((name for name in observed if f".{name}".endswith(f".{key}")), None)
    if found is None:
        raise UsageError(f"The observation has no {key!r} for the GNN. {suggest(key, observed)}")
    if size and observed[found] != (size,):
        raise UsageError(f"The GNN expects {size} features in {key!r}, which is {observed[found]}.")
    return found
