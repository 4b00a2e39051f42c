"""A group's policy network, with the places where a special model can add to training."""

from collections.abc import Sequence
from typing import Any, ClassVar

from marltui.config.schema import Config
from marltui.config.sections.sharing import Sharing, block_of_each
from marltui.learner.data.experience import Rows
from marltui.learner.envs.actions import ActionSpace
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.models.network import Network, Options
from marltui.learner.optim.trainable import Trainable
from marltui.learner.tensors import Tensors


class Policy(Trainable[Network]):
    unswitchable: ClassVar[str] = ""
    """Why its sharing can't be switched, if it can't."""
    gives_actions: ClassVar[bool] = False
    """Whether a deterministic policy's outputs must be the actions, and not be squashed."""
    n_values: ClassVar[int] = 0

    def __init__(
        self,
        config: Config,
        spec: GroupSpec,
        actions: ActionSpace,
        sharing: Sharing,
        n_outputs: int,
        means: Sequence[int],
        delayed: bool,
    ) -> None:
        blocks = block_of_each(sharing, spec.agents)
        options = Options.of(config.experiment)
        network = Network(config.model, spec, n_outputs, blocks, options, n_values=self.n_values)
        super().__init__(network.to(actions.device), blocks, config.experiment, delayed)

    def after_step(self, batch: Any) -> Tensors:
        """Follows each of its optimizer steps, and gives any loss terms of its own."""
        return {}

    def settle(self, recent: Rows) -> None:
        """After learning, and before acting again."""

    def more_state(self) -> dict[str, Any]:
        """Keys for its group's part of a checkpoint."""
        return {}

    def load_more_state(self, state: dict[str, Any]) -> None:
        pass
