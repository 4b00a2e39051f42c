"""An algorithm's settings, as its class declares them."""

import inspect

from pydantic import ValidationError

from marltui.config.composing.messages import explain
from marltui.config.sections.algorithms import Settings
from marltui.config.sections.declaration import AlgorithmConfig
from marltui.errors import UsageError
from marltui.vault import reveal


def settings_class(algorithm: type) -> type[Settings]:
    owner = next(each for each in algorithm.__mro__ if "settings" in inspect.get_annotations(each))
    declared = inspect.get_annotations(owner, eval_str=True)["settings"]
    if not (isinstance(declared, type) and issubclass(declared, Settings)):
        raise UsageError(f"Annotate {owner.__name__}.settings with a subclass of Settings.")
    return declared


def settings_for(algorithm: type, config: AlgorithmConfig) -> Settings:
    schema, values = settings_class(algorithm), reveal(config.values)
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise UsageError(explain(error, schema, values, "algorithm", [])) from None
