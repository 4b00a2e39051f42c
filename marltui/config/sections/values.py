"""The kinds of value that settings take."""

import os
import re
from enum import Flag, auto
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from marltui.config.code import FILE_REFERENCE, NAME, unmirrored
from marltui.errors import suggest

# Listed here so that a typo is caught without importing torch.
ACTIVATIONS = (
    "CELU", "ELU", "GELU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "Identity",
    "LeakyReLU", "LogSigmoid", "LogSoftmax", "Mish", "PReLU", "ReLU", "ReLU6", "SELU", "SiLU",
    "Sigmoid", "Softmax", "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh", "Tanhshrink",
    "Threshold",
)  # fmt: skip
NORMS = (
    "BatchNorm1d", "BatchNorm2d", "GroupNorm", "Identity", "InstanceNorm2d", "LayerNorm", "RMSNorm",
)  # fmt: skip
LAYERS = ("Linear",)


class When(Flag):
    """The occasions on which a setting can change. One without a mark can at a `RESTART`."""

    NEVER = 0
    SET = auto()
    RESUME = auto()
    FORK = auto()
    RESTART = RESUME | FORK
    ALWAYS = SET | RESTART


T = TypeVar("T")
Live = Annotated[T, When.ALWAYS]
"""A setting that can change while the run trains."""
ForkOnly = Annotated[T, When.FORK]
"""A setting that makes it another run, with other episodes."""
Fixed = Annotated[T, When.NEVER]
"""A setting that gave the weights their shapes or meanings, and so can never change."""


class Section(BaseModel):
    """A part of the config. It refuses unknown keys, and never takes `true` for a number."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @classmethod
    def marks(cls) -> dict[str, When]:
        fields = cls.model_fields.items()
        return {key: x for key, field in fields for x in field.metadata if isinstance(x, When)}

    @field_validator("*", mode="wrap")
    @classmethod
    def _unquote(cls, value: Any, check: ValidatorFunctionWrapHandler) -> Any:
        """BenchMARL takes a number in quotes too."""
        try:
            return check(value)
        except ValidationError:
            if isinstance(value, str) and re.fullmatch(r"-?\d+(_\d+)*(\.\d*)?(e-?\d+)?", value):
                return check(float(value))
            raise


def _whole(value: Any) -> Any:
    # People write 3e6 frames.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _matching(pattern: str, *examples: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"isn't a known value. {suggest(value, examples)}")
        return value

    return AfterValidator(check)


def _class_path(torch_names: tuple[str, ...]) -> AfterValidator:
    """One of these classes in `torch.nn`, or the dotted path of any class elsewhere."""
    known = [f"torch.nn.{name}" for name in torch_names]
    elsewhere = r"(?!(torch\.)?nn\.\w+$)\w+(\.\w+)+"
    return _matching("|".join([*map(re.escape, known), elsewhere]), *known)


def is_code(option: object) -> bool:
    """Whether it is meant as the place of a class, and not as the name of a built-in option."""
    return bool(re.search(r":|\.py$", str(option)))


def code_name(reference: str) -> str:
    return reference.rpartition(":")[2]


def locate_code(reference: str) -> str:
    """With a file's path made absolute, so that the run can be resumed from anywhere."""
    file = re.fullmatch(FILE_REFERENCE, reference)
    if file is None:
        if not re.fullmatch(rf"[\w.]+:{NAME}", reference):
            raise ValueError("should be file.py:Name or module:Name.")
        return reference
    return f"{os.path.normpath(unmirrored(Path(file[1]).expanduser().absolute()))}{file[2] or ''}"


def locate_class(reference: str) -> str:
    if ":" not in reference:
        raise ValueError("should be file.py:Class or module:Class.")
    return locate_code(reference)


def locate_function(reference: str) -> str:
    if ":" not in reference:
        raise ValueError("should be file.py:function or module:function.")
    return locate_code(reference)


Code = Annotated[str, AfterValidator(locate_code)]
ClassCode = Annotated[str, AfterValidator(locate_class)]
Keywords = dict[str, Any] | None

Integer = Annotated[int, BeforeValidator(_whole)]
Natural = Annotated[Integer, Field(ge=0)]
Count = Annotated[Integer, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
AutoOrBool = Annotated[Literal["auto"] | bool, Field(description="auto, true or false")]
Fraction = Annotated[float, Field(ge=0, le=1)]

_DEVICE = r"auto|cpu|cuda(:\d+)?"
Device = Annotated[str, _matching(_DEVICE, "auto", "cpu", "cuda", "cuda:0")]
BufferDevice = Annotated[str, _matching(f"{_DEVICE}|disk", "auto", "cpu", "cuda", "cuda:0", "disk")]
ScaleMapping = Annotated[
    str,
    _matching(
        r"softplus|exp|relu|expln|biased_softplus(_\d+(\.\d+)?){0,2}",
        *("softplus", "exp", "relu", "expln", "biased_softplus_1.0"),
    ),
]
ActivationClass = Annotated[str, _class_path(ACTIVATIONS)]
NormClass = Annotated[str, _class_path(NORMS)]
LayerClass = Annotated[str, _class_path(LAYERS)]
