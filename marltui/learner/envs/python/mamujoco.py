"""MaMuJoCo's robots, which any number of processes can build side by side."""

import importlib
import tempfile
from pathlib import Path
from threading import Lock

from marltui.config.sections.tasks import TaskConfig
from marltui.learner.envs.python.pettingzoo import Parallel
from marltui.learner.envs.python.simulator import Setup, Simulator

_building = Lock()


def make_mamujoco(task: TaskConfig, setup: Setup) -> Simulator:
    """A robot of many segments writes, reads and deletes one fixed file beside its module.

    No argument names another place, and a lock wouldn't help where the package is read-only. So
    the module is told that it lies in a temporary folder.
    """
    robots = importlib.import_module("gymnasium_robotics.envs.multiagent_mujoco.mujoco_multi")
    arguments = task.arguments
    with _building, tempfile.TemporaryDirectory(prefix="marltui-robot-") as folder:
        Path(folder, "assets").mkdir()
        installed, robots.__file__ = robots.__file__, str(Path(folder, "module.py"))
        try:
            return Parallel(robots.parallel_env(arguments.pop("robot"), **arguments))
        finally:
            robots.__file__ = installed
