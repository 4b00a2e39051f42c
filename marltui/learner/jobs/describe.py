"""What the user's algorithm declares, for a viewer that can't import it."""

import inspect
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from marltui.config.sections.algorithms import ALGORITHMS, Settings
from marltui.config.sections.declaration import declare
from marltui.errors import UsageError
from marltui.learner.algorithms.factory import algorithm_class
from marltui.learner.algorithms.settings import settings_class
from marltui.learner.code.imports import allow_imports_from


def describe(code: str) -> dict[str, Any]:
    """Returns the class's section of a config: its own defaults, and `declared`."""
    allow_imports_from(str(Path.cwd()))
    kind = algorithm_class(code)
    settings, base = settings_class(kind), _base_of(kind)
    known = ALGORITHMS[base].settings if base else Settings
    added = [each for each in settings.__mro__ if each not in known.__mro__]
    own = {
        key: field
        for key, field in settings.model_fields.items()
        if any(key in inspect.get_annotations(each) for each in added)
    }
    if taken := own.keys() & {"name", "declared", "declaration", "label", "values"}:
        raise UsageError(f"A setting can't be called {min(taken)!r}.")
    defaults = {
        key: to_jsonable_python(field.get_default(call_default_factory=True))
        for key, field in own.items()
        if not field.is_required()
    }
    return defaults | {"declared": declare(kind, settings, base, list(own)).model_dump()}


def _base_of(kind: type) -> str | None:
    """The built-in algorithm that has the most of its settings, and that it is nearest to."""
    settings, built_in = settings_class(kind), {algorithm_class(x): x for x in ALGORITHMS}
    ancestors = [each for each in kind.__mro__ if each in built_in]
    if ancestors and not issubclass(settings, needed := settings_class(ancestors[0])):
        raise UsageError(f"{settings.__name__} has to be a subclass of {needed.__name__}.")
    fitting = [x for x in (*ancestors, *built_in) if issubclass(settings, settings_class(x))]
    best = max(fitting, key=lambda x: len(settings_class(x).model_fields), default=None)
    return built_in[best] if best else None
