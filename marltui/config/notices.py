"""Settings that are accepted, but won't do quite what they say."""

from marltui.config.schema import Config


def notices(config: Config) -> list[str]:
    lines = []
    if unbuilt := _unbuilt(config):
        lines.append(f"Not supported yet, so without effect: {', '.join(unbuilt)}.")
    if config.frames_per_iteration != config.frames_asked_for:
        lines.append(
            f"An iteration collects {config.frames_per_iteration} frames, the next multiple of "
            f"its {config.n_envs} envs."
        )
    length = config.iterations_left(0, 0)
    if late := [entry.iteration for entry in config.schedule if entry.iteration > length]:
        lines.append(f"The run ends at iteration {length}, before its schedule's {late[0]}.")
    off_policy = not all(each.on_policy for each in config.algorithms)
    random_frames = config.experiment.off_policy_init_random_frames
    if off_policy and random_frames >= length * config.frames_per_iteration:
        lines.append("experiment.off_policy_init_random_frames has the whole run act at random.")
    return lines


def _unbuilt(config: Config) -> list[str]:
    experiment = config.experiment
    asked_for = {
        "experiment.create_json": experiment.create_json,
        **{f"the {name} logger": name != "csv" for name in experiment.loggers},
        "experiment.wandb_extra_kwargs": experiment.wandb_extra_kwargs,
    }
    return [setting for setting, value in asked_for.items() if value]
