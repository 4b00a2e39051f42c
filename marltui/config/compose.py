"""Put a config together: Hydra's groups first, then a file's values, then the overrides."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import hydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from marltui.config import catalog
from marltui.config.schema import Config
from marltui.config.sources import Request, read_file, read_overrides
from marltui.config.validation import validate
from marltui.errors import UsageError

# A checkpoint's tensors have the shapes and meanings that these gave them.
FIXED_AT_LAUNCH = (
    "seed",
    "task",
    "model",
    "critic_model",
    "algorithm.name",
    "algorithm.share_param_critic",
    "algorithm.scale_mapping",
    "algorithm.use_tanh_normal",
    "experiment.adam_extra_kwargs",
    "experiment.on_policy_n_envs_per_worker",
    "experiment.prefer_continuous_actions",
)


def compose(overrides: Sequence[str] = (), file: Path | None = None) -> Config:
    saved, typed = read_file(file) if file else Request(), read_overrides(overrides)
    choices = [f"{group}={option}" for group, option in (saved.choices | typed.choices).items()]
    with hydra.initialize_config_dir(str(catalog.CONF), version_base="1.3"):
        defaults = hydra.compose("config", choices)
    return _with_values(defaults, saved.values + typed.values)


def amend(stored: Mapping[str, Any], overrides: Sequence[str]) -> Config:
    """A run's stored config, with the overrides that it is resumed with."""
    request = read_overrides(overrides)
    for key in [*request.choices, *(key for key, _ in request.values)]:
        if key.startswith("experiment.share_policy_params"):
            raise UsageError("Resume first, then switch sharing with `marltui share`.")
        if key in request.choices or any(f"{key}.".startswith(f"{f}.") for f in FIXED_AT_LAUNCH):
            raise UsageError(f"{key} can't change once a run has started. Launch a new run.")
    return _with_values(OmegaConf.create(dict(stored)), request.values)


def _with_values(config: DictConfig, values: Iterable[tuple[str, Any]]) -> Config:
    # Unknown keys get in here, so that none needs a `+`; the schema then refuses them by name.
    OmegaConf.set_struct(config, False)
    key = "the config"
    try:
        for key, value in values:
            OmegaConf.update(config, key, value, merge=False)
        plain = OmegaConf.to_container(config, resolve=True)
    except (OmegaConfBaseException, ValueError, TypeError) as error:
        where = getattr(error, "full_key", None) or key
        raise UsageError(f"Can't set {where}: {str(error).splitlines()[0]}.") from None
    return validate(cast(dict[str, Any], plain))
