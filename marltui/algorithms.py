"""All that an algorithm of the user's own builds on. `docs/own-algorithm.md` describes it."""

import sys

from marltui.config.sections.algorithms import (
    DdpgSettings,
    LagrangianSettings,
    MasacSettings,
    PpoSettings,
    PqnSettings,
    QmixSettings,
    QSettings,
    SacSettings,
    Settings,
)
from marltui.config.sections.values import Fixed, Live
from marltui.learner.algorithms import happo
from marltui.learner.algorithms.ddpg import Iddpg, Maddpg
from marltui.learner.algorithms.iql import Iql
from marltui.learner.algorithms.lagrangian import MappoLagrangian
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.algorithms.on_policy import Minibatch, OnPolicy
from marltui.learner.algorithms.ppo import Ippo, Mappo
from marltui.learner.algorithms.pqn import Pqn
from marltui.learner.algorithms.qmix import Qmix
from marltui.learner.algorithms.sac import Isac, Masac
from marltui.learner.algorithms.stochastic import Stochastic
from marltui.learner.algorithms.vdn import Vdn
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Experience, Rows
from marltui.learner.envs.grouped import View
from marltui.learner.models.heads import ActionDistribution
from marltui.learner.optim.phases import Phase

sys.modules[f"{__name__}.happo"] = happo  # HAPPO's public name is `marltui.algorithms.happo.Happo`

__all__ = [
    "Acting", "ActionDistribution", "DdpgSettings", "Experience", "Fixed", "Iddpg", "Ippo", "Iql",
    "Isac", "LagrangianSettings", "Live", "Maddpg", "Mappo", "MappoLagrangian", "Masac",
    "MasacSettings", "Minibatch", "OffPolicy", "OnPolicy", "Phase", "PpoSettings", "Pqn",
    "PqnSettings", "QSettings", "Qmix", "QmixSettings", "Rows", "SacSettings", "Settings",
    "Stochastic", "Transitions", "Vdn", "View",
]  # fmt: skip
