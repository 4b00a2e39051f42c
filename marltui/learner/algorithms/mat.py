"""MAT (Wen et al., 2022): PPO on a transformer whose sequence is the group's agents.

The config's `model` embeds each agent's observation. An encoder lets the embeddings attend to one
another, and gives the values. A decoder gives each agent's action, given those of the earlier ones.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from marltui.config.sections.algorithms import MatSettings
from marltui.learner.algorithms.ppo import Ippo
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Experience, Rows
from marltui.learner.envs.grouped import View
from marltui.learner.models.attention import Attention, Block, visible
from marltui.learner.models.heads import ActionDistribution


class Transformer(nn.Module):
    """Tensors are `[..., agents, features]`."""

    def __init__(self, settings: MatSettings, action_size: int, n_outputs: int) -> None:
        super().__init__()
        width, n_heads, blocks = settings.width, settings.n_heads, range(settings.n_blocks)

        def head(size: int) -> nn.Sequential:
            hidden = nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width)
            return nn.Sequential(*hidden, nn.Linear(width, size))

        self.norm = nn.LayerNorm(width)
        self.encoder = nn.ModuleList(Block(width, n_heads) for _ in blocks)
        self.embed_action = nn.Sequential(
            nn.Linear(action_size, width), nn.GELU(), nn.LayerNorm(width)
        )
        self.among_actions = nn.ModuleList(Attention(width, n_heads) for _ in blocks)
        self.decoder = nn.ModuleList(Block(width, n_heads) for _ in blocks)
        self.value, self.action = head(1), head(n_outputs)

    def encode(self, embeddings: Tensor, alive: Tensor) -> Tensor:
        encoded: Tensor = self.norm(embeddings)
        for block in self.encoder:
            encoded = block(encoded, encoded, visible(alive))
        return encoded

    def decode(self, encoded: Tensor, actions: Tensor, alive: Tensor) -> Tensor:
        """Each place holds the action of the agent before it, and sees only the places before."""
        stream = self.embed_action(pad(actions * alive[..., None], (0, 0, 1, -1)))
        earlier = visible(pad(alive, (1, -1), value=True)).tril()
        for attention, block in zip(self.among_actions, self.decoder, strict=True):
            stream = block(encoded, attention(stream, stream, earlier), earlier)
        outputs: Tensor = self.action(stream)
        return outputs


class Mat(Ippo):
    settings: MatSettings
    acts_together = capturable = True
    output_name = "embeddings"

    def build(self) -> None:
        self.add_heads()
        self.add_policy(self.settings.width)
        made = Transformer(self.settings, self.actions.n_encoded, self.heads.n_outputs)
        for head in (made.value, made.action):
            for weight in head[-1].parameters():
                weight.detach().mul_(self.experiment.on_policy_output_init_scale)
        self.transformer = self.add_module("transformer", made)

    def choose(
        self, outputs: Tensor, view: View, acting: Acting
    ) -> tuple[dict[str, Tensor], Tensor]:
        encoded = self.transformer.network.encode(outputs, view.alive)
        so_far = outputs.new_zeros(*view.alive.shape, self.actions.n_encoded)
        turns = []
        for agent in range(len(self.spec.agents)):
            policy = self._decoded(encoded, so_far, view)
            turns.append(policy.greedy() if acting == "greedy" else policy.sample())
            is_turn = torch.arange(so_far.shape[-2], device=self.device)[:, None] == agent
            so_far = self.actions.encode(turns[-1]).where(is_turn, so_far)
        axis = view.alive.ndim - 1
        action = {
            name: torch.stack([turn[name].select(axis, n) for n, turn in enumerate(turns)], axis)
            for name in turns[0]
        }
        return action, policy.log_prob(action)

    def distribution(self, rows: Rows) -> ActionDistribution:
        return self._decoded(
            self._encoded(rows), self.actions.encode(rows.decision.action), rows.view
        )

    def value(self, rows: Rows) -> Tensor:
        return self.transformer.network.value.forward(self._encoded(rows)).squeeze(-1)  # type: ignore[no-any-return]

    def scale_values(self, factor: Tensor, shift: Tensor) -> None:
        weight, bias = self.transformer.network.value[-1].parameters()
        weight.mul_(factor)
        bias.mul_(factor).add_(shift)

    def prepare(self, experience: Experience) -> dict[str, Tensor]:
        rows = experience.rows._replace(reward=experience.rows.mean_reward)
        return super().prepare(experience._replace(rows=rows))

    def distribution_of(self, outputs: Tensor, view: View) -> ActionDistribution:
        """Each agent's, if those before it take their most likely actions."""
        with self.transformer.without_gradients() as transformer:
            with torch.no_grad():
                action = self.actions.encode(self.choose(outputs, view, "greedy")[0])
            return self._decoded(transformer.encode(outputs, view.alive), action, view)

    def _encoded(self, rows: Rows) -> Tensor:
        embeddings = self.policy(rows.view, rows.first_rnn_state)
        return self.transformer.network.encode(embeddings, rows.view.alive)

    def _decoded(self, encoded: Tensor, actions: Tensor, view: View) -> ActionDistribution:
        outputs = self.transformer.network.decode(encoded, actions, view.alive)
        return self.heads.distribution(outputs, view.action_mask)
