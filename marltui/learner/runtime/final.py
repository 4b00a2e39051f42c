"""The evaluation with which a finished run ends, in the plain simulator."""

from collections.abc import Callable

from marltui.learner.data.evaluation import Evaluation, evaluate
from marltui.learner.randomness import derive_seed
from marltui.learner.trainer import Trainer
from marltui.runs.state.evaluations import FINAL_EPISODES, Final

# Under `auto` it plays fewer only if that many would take longer than both of these.
LEAST_SECONDS, SHARE_OF_TRAINING = 10, 1 / 20
# It plays in lots that end at these counts, so that the first shows what the rest will take.
_LOTS = (10, 50, FINAL_EPISODES)


def final_evaluation(
    trainer: Trainer, checkpoint: str, safe_point: Callable[[], None], clock: Callable[[], float]
) -> Final | None:
    """None if it is turned off."""
    config, env, asked = trainer.config, trainer.collector.env, trainer.experiment.final_episodes
    if not (asked and trainer.experiment.evaluation):
        return None
    seconds = max(LEAST_SECONDS, SHARE_OF_TRAINING * trainer.seconds)
    began, count = clock(), _LOTS[0] if asked == "auto" else asked
    played: Evaluation | None = None
    while count:
        seed = derive_seed(config.seed, "final", len(played.episodes) if played else 0)
        carry_over = env.carry_over()._replace(flags=played.flags) if played else env.carry_over()
        before = clock()
        lot = evaluate(
            config, trainer.players.in_evaluation, count, seed, env.device, safe_point, carry_over
        )
        played = lot._replace(episodes=[*(played.episodes if played else ()), *lot.episodes])
        fitting = int(count * (began + seconds - clock()) / max(clock() - before, 1e-9))
        done = len(played.episodes)
        wanted = next((end - done for end in _LOTS if end > done and asked == "auto"), 0)
        count = max(min(wanted, fitting), 0)
    assert played is not None, "the first lot is never empty"
    return Final(
        checkpoint=checkpoint,
        iteration=trainer.iteration,
        frames=trainer.frames,
        episodes=len(played.episodes),
        metrics=played.metrics(),
        std=played.std(),
    )
