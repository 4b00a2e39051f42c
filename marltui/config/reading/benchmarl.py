"""BenchMARL's keys that mean nothing here. They are taken out as a config is read."""

from collections.abc import Collection
from typing import Any

from marltui.errors import UsageError

# Any value gives the same run.
_IGNORED = {
    "experiment": ["checkpoint_at_end"],
    "algorithm": ["minibatch_advantage"],
    "model": ["num_feature_dims"],
}
_NO_PICKLES = "is for a pickle, which marltui never loads. Use `marltui resume`."
_REFUSED_IF_SET = {
    "experiment": {"restore_file": _NO_PICKLES, "restore_map_location": _NO_PICKLES},
    "model": {"compile": "should be false: models aren't compiled."},
}
KEYS = [key for keys in (*_IGNORED.values(), *_REFUSED_IF_SET.values()) for key in keys]


def without_idle_keys(
    values: dict[str, Any], group: str, path: str, known: Collection[str]
) -> dict[str, Any]:
    """Takes the section at `path`, which holds an option of `group`. `known` keys always stay."""
    refused = _REFUSED_IF_SET.get(group, {})
    for key, reason in refused.items():
        if value := values.get(key):
            raise UsageError(f"{path}.{key}={'true' if value is True else value} {reason}")
    idle = {*_IGNORED.get(group, ()), *refused} - {*known}
    return {key: value for key, value in values.items() if key not in idle}
