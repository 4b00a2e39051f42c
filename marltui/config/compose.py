"""Put a config together: Hydra's groups first, then a file's values, then the overrides."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import hydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from marltui.config import catalog
from marltui.config.files import read_file
from marltui.config.request import Request, read_overrides
from marltui.config.schema import Config
from marltui.config.validation import validate
from marltui.errors import UsageError

# A checkpoint's tensors have the shapes and meanings that these gave them.
_FIXED_AT_LAUNCH = re.compile(
    r"(groups\.[^.]+\.)?"
    r"(seed|task|model|critic_model"
    r"|algorithm\.(share_param_critic|scale_mapping|use_tanh_\w+|delay_\w+|num_qvalue_nets"
    r"|coupled_discrete_values|mixing_embed_dim|alpha_init)"
    r"|experiment\.(adam_extra_kwargs|\w+_n_envs_per_worker|prefer_continuous_actions"
    r"|off_policy_memory_size))"
    r"(\..*)?"
)


def compose(overrides: Sequence[str] = (), file: Path | None = None) -> Config:
    saved, typed = read_file(file) if file else Request(), read_overrides(overrides)
    sections, nested = [], []
    for place, option in sorted((saved.choices | typed.choices).items()):
        if group := catalog.GROUP_OF_SECTION.get(place):
            sections.append(f"{group}={option}" if group == place else f"{group}@{place}={option}")
        else:
            nested.append((place, {"name": option}))  # validation fills in the rest
    with hydra.initialize_config_dir(str(catalog.CONF), version_base="1.3"):
        defaults = hydra.compose("config", sections)
    return _with_values(defaults, nested + saved.values + typed.values)


def amend(stored: Mapping[str, Any], overrides: Sequence[str]) -> Config:
    """A run's stored config, with the overrides that it is resumed with."""
    request = read_overrides(overrides)
    for key in [*request.choices, *(key for key, _ in request.values)]:
        if key.startswith("experiment.share_policy_params"):
            raise UsageError("Resume first, then switch sharing with `marltui share`.")
        if key in request.choices or _FIXED_AT_LAUNCH.fullmatch(key):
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
