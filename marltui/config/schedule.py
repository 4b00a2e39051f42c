"""The `schedule`: changes that a run makes to itself, at exact iterations."""

from typing import Any, Self

from pydantic import field_validator, model_validator

from marltui.config.live import is_live
from marltui.config.sharing import Sharing, check_merge, parse_sharing
from marltui.config.values import Natural, Section


class ScheduleEntry(Section):
    iteration: Natural
    """It applies once this many have finished."""
    share: Sharing | None = None
    set: dict[str, Any] | None = None
    freeze: bool | None = None
    group: str | None = None
    merge: str = "distill"

    @field_validator("share", mode="before")
    @classmethod
    def _as_typed(cls, value: Any) -> Any:
        return parse_sharing(value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(action is not None for action in (self.share, self.set, self.freeze)) != 1:
            raise ValueError("give exactly one of share, set and freeze.")
        if self.freeze is not None and self.group is None:
            raise ValueError("freeze needs a group.")
        if fixed := [key for key in self.set or {} if not is_live(key)]:
            raise ValueError(f"{fixed[0]} isn't a setting that can change live.")
        check_merge(self.merge)
        return self
