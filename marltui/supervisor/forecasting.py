"""A config's groups and predicted memory, without training."""

from marltui.config.extras import check_installed
from marltui.config.schema import Config
from marltui.errors import MarltuiError, UsageError
from marltui.runs.forecast import Plan
from marltui.supervisor.asking import ask


def plan(config: Config) -> Plan:
    check_installed(config)
    try:
        return Plan.model_validate(ask("planning", given=config.plain()))
    except MarltuiError as error:
        raise UsageError(f"This run couldn't start. {error}") from None
