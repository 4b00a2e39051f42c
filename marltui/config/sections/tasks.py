"""The `task` section."""

from functools import cache
from typing import Annotated, Any, Literal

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


GroupRule = Literal["all_in_one_group", "one_group_per_agent"]
BY_AGENT = "one_group_per_agent"


class TaskConfig(Section):
    """What every task has. `task_schema` adds the keys of one task."""

    name: Fixed[str]
    max_steps: Count | None = None
    group_map: Fixed[dict[str, list[str]] | GroupRule | None] = Field(
        None, description="like {red:[red_*]}, or all_in_one_group, or one_group_per_agent"
    )
    kwargs: dict[str, Any] = {}
    use_state: Fixed[bool] = True
    label: ForkOnly[Label | None] = None

    @field_validator("group_map", mode="before")
    @classmethod
    def _take_torchrls_spelling(cls, groups: object) -> object:
        return groups.lower() if isinstance(groups, str) else groups

    @field_validator("group_map")
    @classmethod
    def _check_names(cls, groups: object) -> object:
        # Group names become parts of metric keys.
        names = groups if isinstance(groups, dict) else {}
        if not all(name.replace("-", "_").isidentifier() for name in names):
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
    def named_groups(self) -> list[str]:
        """Those that are known without the env."""
        if isinstance(self.group_map, dict):
            return list(self.group_map)
        return ["agents"] if self.group_map == "all_in_one_group" else []

    @property
    def score(self) -> str | None:
        """The metric by which papers judge this task, where that isn't the return."""
        unnamed = "ally_0" if self.group_map else "ally"
        group = next(iter(self.named_groups), unnamed)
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
