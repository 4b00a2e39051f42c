"""What it takes to compare the two sides of a trial: the same frames, and the same game."""

import math
import re
from itertools import count

from marltui.config.dotted import flattened
from marltui.config.schema import Config

LEAST_EPISODES = 100
# Batches of 6,000 and 6,006 frames would come out even only after millions.
MOST_SURPLUS = 0.01

_OF_EPISODES = re.compile(
    r"(eval_)?((team_)?return(_vs_random)?|episode_length|(final_|sum_)?info)(/.+)?"
)
_GAME = re.compile(
    r"task\.(?!label$).+|groups\..+\.plays|experiment\.evaluation_deterministic_actions"
)
# These decide who plays in training's episodes, and how much at random, but not in evaluation's.
_GAME_IN_TRAINING = re.compile(
    r"experiment\.(pool_\w+|off_policy_init_random_frames)"
    r"|(experiment|groups\..+)\.exploration_\w+|(groups\..+\.)?algorithm\.boltzmann"
)


def equal_iterations(wanted: int, old: int, new: int) -> tuple[int, int]:
    """For batches of `old` and `new` frames, how many of each come to the same frames.

    There are at least `wanted` of the old. Any surplus is on the side of the smaller batch.
    """
    large, small = max(old, new), min(old, new)
    frames = math.ceil(wanted * old / (even := math.lcm(old, new))) * even
    if frames > 2 * max(wanted * old, large):
        totals = (n * large for n in count(math.ceil(wanted * old / large)))
        frames = next(x for x in totals if -x % small <= MOST_SURPLUS * x)
    return math.ceil(frames / old), math.ceil(frames / new)


def is_of_episodes(key: str) -> bool:
    """Whether an evaluation can measure this metric."""
    return bool(_OF_EPISODES.fullmatch(key))


def game_of(config: Config, key: str) -> dict[str, object]:
    """The settings under which a score of this key means the same."""
    from_training = is_of_episodes(key) and not key.startswith("eval_")
    return {
        name: value
        for name, value in flattened(config.plain()).items()
        if _GAME.fullmatch(name) or (from_training and _GAME_IN_TRAINING.fullmatch(name))
        if value is not None and value != {}
    }


def episodes_for(config: Config) -> int:
    return max(config.experiment.evaluation_episodes, LEAST_EPISODES)
