"""Settings that are accepted, but won't do quite what they say."""

from marltui.config import catalog
from marltui.config.schema import Config

_OFF_POLICY = (
    "off_policy_",
    "exploration_",
    "soft_target_update",
    "polyak_tau",
    "hard_target_update_frequency",
    "buffer_device",
    "exclude_buffer_from_checkpoint",
)
_OFF_WHEN_EMPTY = (
    "collect_with_grad",
    "parallel_collection",
    "render",
    "loggers",
    "wandb_extra_kwargs",
    "create_json",
    "save_folder",
    "restore_map_location",
)


def notices(config: Config) -> list[str]:
    lines = []
    if keys := _unbuilt_keys(config):
        lines.append(f"Not supported yet, so without effect: {', '.join(keys)}.")
    experiment = config.experiment
    if experiment.frames_per_iteration != experiment.on_policy_collected_frames_per_batch:
        lines.append(
            f"An iteration collects {experiment.frames_per_iteration} frames, the next multiple "
            f"of its {experiment.n_envs} envs."
        )
    return lines


def _unbuilt_keys(config: Config) -> list[str]:
    base = catalog.read_option("experiment", "base_experiment")
    keys = [
        f"experiment.{key}"
        for key, value in config.experiment
        if (key in _OFF_WHEN_EMPTY and value)
        or (key.startswith(_OFF_POLICY) and value != base[key])
        or (key, value) == ("precision", "bf16")
    ]
    if config.launcher.max_parallel is not None:
        keys.append("launcher.max_parallel")
    return keys
