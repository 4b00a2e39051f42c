"""Which optional packages a task, a model or a logger needs, found without importing them."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from marltui.config.schema import Config
from marltui.errors import UsageError

# Where `marltui setup meltingpot` unpacks it: with the environment that holds its dependencies.
MELTINGPOT_FOLDER = Path(sys.prefix) / "share" / "marltui" / "meltingpot"


class Extra(NamedTuple):
    name: str
    modules: tuple[str, ...]

    @property
    def installed(self) -> bool:
        has_levels = self.name != "meltingpot" or meltingpot_folder() is not None
        return has_levels and all(map(find_spec, self.modules))

    @property
    def install_step(self) -> str:
        then = " && marltui setup meltingpot" if self.name == "meltingpot" else ""
        return f"pip install '.[{self.name}]'{then}"

    def require(self, subject: str, otherwise: str = "") -> None:
        if not self.installed:
            way_out = f"In marltui's folder: {self.install_step}"
            raise UsageError(f"{subject} needs the {self.name} extra{otherwise}. {way_out}")


FIGURES = Extra("figures", ("matplotlib",))
ONNX = Extra("onnx", ("onnx", "onnxscript"))
PARQUET = Extra("parquet", ("pyarrow",))
SEARCH = Extra("search", ("optuna",))
SLURM = Extra("slurm", ("submitit",))
_GNN = Extra("gnn", ("torch_geometric",))
_BY_LOGGER = {name: Extra(name, (name,)) for name in ("tensorboard", "wandb", "mlflow")}
_BY_TASK = {
    "pettingzoo/custom": Extra("pettingzoo", ("pettingzoo",)),
    "pettingzoo/multiwalker": Extra("pettingzoo", ("pettingzoo", "Box2D", "pygame")),
    "pettingzoo": Extra("pettingzoo", ("pettingzoo", "mpe2")),
    "meltingpot": Extra("meltingpot", ("dmlab2d", "ml_collections", "gymnasium")),
    "magent": Extra("magent", ("magent2",)),
    "mamujoco": Extra("mamujoco", ("gymnasium_robotics", "mujoco", "pettingzoo")),
    "lbf": Extra("lbf", ("lbforaging",)),
    "rware": Extra("rware", ("rware",)),
    "jaxmarl": Extra("jaxmarl", ("jaxmarl",)),
    "gymnasium": Extra("gymnasium", ("gymnasium",)),
    "rllib": Extra("rllib", ("gymnasium",)),
}


def meltingpot_folder() -> Path | None:
    """The `meltingpot` package, whether pip installed it or `marltui setup` unpacked it."""
    if (spec := find_spec("meltingpot")) and spec.origin:
        return Path(spec.origin).parent
    return MELTINGPOT_FOLDER if MELTINGPOT_FOLDER.is_dir() else None


def extra_for(task: str) -> Extra | None:
    return _BY_TASK.get(task) or _BY_TASK.get(task.partition("/")[0])


def check_installed(config: Config) -> None:
    if extra := extra_for(config.task.name):
        extra.require(f"task={config.task.name}")
    for each in (config, *map(config.for_group, config.groups)):
        if any(stage.name == "gnn" for stage in each.model.stages + each.critic_model.stages):
            _GNN.require("The GNN")
    for name in config.experiment.loggers:
        if extra := _BY_LOGGER.get(name):
            extra.require(f"The {name} logger", ", or else take it out of experiment.loggers")
