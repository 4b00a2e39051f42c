"""The `task` section."""

from functools import cache
from typing import Annotated, Any

from pydantic import Field, create_model, field_validator

from marltui.config.code import env_title
from marltui.config.sections import catalog
from marltui.config.sections.families import FAMILIES, Family
from marltui.config.sections.values import Code, Count, Fixed, ForkOnly, Natural, Section
from marltui.vault import reveal

Label = Annotated[
    str,
    Field(pattern=r"^[^\x00-\x1f\x7f-\x9f]{1,80}$", description="one line of up to 80 characters"),
]


class TaskConfig(Section):
    """What every task has. `task_schema` adds the keys of one task."""

    name: Fixed[str]
    max_steps: Count | None = None
    group_map: Fixed[dict[str, list[str]] | None] = None
    kwargs: dict[str, Any] = {}
    use_state: Fixed[bool] = True
    label: ForkOnly[Label | None] = None

    @field_validator("group_map")
    @classmethod
    def _check_names(cls, groups: dict[str, list[str]] | None) -> dict[str, list[str]] | None:
        # Group names become parts of metric keys.
        if not all(name.replace("-", "_").isidentifier() for name in groups or {}):
            raise ValueError("needs group names made of letters, digits, _ and -, a letter first.")
        return groups

    @property
    def family(self) -> Family:
        return FAMILIES[self.name.partition("/")[0]]

    @property
    def scenario(self) -> str:
        return self.name.partition("/")[2]

    @property
    def title(self) -> str:
        """What people see it called."""
        return self.label or self.name

    @property
    def score(self) -> str | None:
        """The metric by which papers judge this task, where that isn't the return."""
        group = next(iter(self.group_map or ["ally"]))
        return f"final_info/{group}/won" if self.name == "jaxmarl/smax" else None

    @property
    def arguments(self) -> dict[str, Any]:
        """The settings as the env gets them, secrets included."""
        return dict(reveal(self.settings))

    @property
    def settings(self) -> dict[str, Any]:
        """The task's own keys, and `kwargs`."""
        return self.model_dump(exclude={*TaskConfig.model_fields, "env"}) | self.kwargs


class CustomTaskConfig(TaskConfig):
    env: ForkOnly[Code]

    @property
    def title(self) -> str:
        return self.label or env_title(self.name, self.env)


@cache
def task_schema(name: str) -> type[TaskConfig]:
    """A task takes the keys in its file, each with the type of the value there."""
    base = CustomTaskConfig if name.endswith("/custom") else TaskConfig
    fields: dict[str, Any] = {
        key: (Natural if type(default) is int else type(default), default)
        for key, default in catalog.read_option("task", name).items()
        if key not in base.model_fields
    }
    return create_model("TaskConfig", __base__=base, **fields)
