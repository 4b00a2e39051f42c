"""All that an algorithm of the user's own builds on. `docs/own-algorithm.md` describes it."""

from marltui.config.algorithms import (
    DdpgSettings,
    Fixed,
    Live,
    MasacSettings,
    PpoSettings,
    QmixSettings,
    QSettings,
    SacSettings,
    Settings,
)
from marltui.learner.algorithms.ddpg import Iddpg, Maddpg
from marltui.learner.algorithms.off_policy import OffPolicy, Transitions
from marltui.learner.algorithms.on_policy import Minibatch, OnPolicy
from marltui.learner.algorithms.ppo import Ippo, Mappo
from marltui.learner.algorithms.qlearning import Iql, Qmix, Vdn
from marltui.learner.algorithms.sac import Isac, Masac
from marltui.learner.algorithms.stochastic import Stochastic
from marltui.learner.data.collection import Acting
from marltui.learner.data.experience import Experience, Rows
from marltui.learner.envs.grouped import View
from marltui.learner.models.heads import ActionDistribution
from marltui.learner.optim.phases import Phase

__all__ = [
    "Acting", "ActionDistribution", "DdpgSettings", "Experience", "Fixed", "Iddpg", "Ippo", "Iql",
    "Isac", "Live", "Maddpg", "Mappo", "Masac", "MasacSettings", "Minibatch", "OffPolicy",
    "OnPolicy", "Phase", "PpoSettings", "QSettings", "Qmix", "QmixSettings", "Rows", "SacSettings",
    "Settings", "Stochastic", "Transitions", "Vdn", "View",
]  # fmt: skip
