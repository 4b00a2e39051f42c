"""Task settings that change while a run trains."""

from collections.abc import Callable
from contextlib import closing

from marltui.config.sections.tasks import TaskConfig
from marltui.errors import MarltuiError, one_line
from marltui.learner.data.rehearsal import play_at_random
from marltui.learner.envs.replacement import Replacement
from marltui.learner.trainer import Trainer


def check_task(trainer: Trainer, task: TaskConfig) -> None:
    """On one env of its own, so that a setting which breaks the env is only refused."""
    ours = trainer.collector.env.groups
    try:
        with closing(trainer.env_for(task, n_envs=1)) as env:
            play_at_random(env)
    except Exception as error:
        raise MarltuiError(f"The task doesn't work with that. {one_line(error)}") from error
    if env.groups.keys() != ours.keys():
        raise MarltuiError("That would change the groups. Launch a new run, with init_from.")
    for name, group in ours.items():
        for part, old in group.spaces.items():
            if (new := env.groups[name].spaces[part]) != old:
                raise MarltuiError(
                    f"That would change the {part} of group {name}, from {old} to {new}. Launch a "
                    "new run, with init_from."
                )


def prepare_task(trainer: Trainer, task: TaskConfig) -> tuple[str, Callable[[], None]]:
    """Words for when it holds, and the step that makes it so."""
    check_task(trainer, task)
    old = trainer.collector.env
    new = None if task.family.simulator else trainer.env_for(task)

    def from_the_next_episode() -> None:
        if new is None:
            old.follow(task)
        else:
            trainer.play_in(Replacement.of(old, new), trainer.collector.carried)
        trainer.collector.begin_unplayed_anew()

    def at_once() -> None:
        old.close()
        trainer.play_in(new or old)

    if new is None or task.family.vectorised:
        return "from the next episode on", from_the_next_episode
    return "and the episodes under way were dropped", at_once
