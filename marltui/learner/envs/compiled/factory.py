"""Compiled envs for a task where that can be done, and else VMAS's own with the reason."""

import gc
import multiprocessing
import signal
import warnings
from multiprocessing.connection import Connection

import torch

from marltui.errors import MarltuiError, one_line
from marltui.learner.envs.compiled.builder import Builder
from marltui.learner.envs.compiled.env import CompiledVmasEnvs
from marltui.learner.envs.compiled.rehearsal import rehearse
from marltui.learner.envs.compiled.variant import Compiled
from marltui.learner.envs.grouped import EnvSettings
from marltui.learner.envs.vmas import VmasEnvs
from marltui.learner.machine_code import target_for
from marltui.learner.randomness import Randomness

MOST_SECONDS = 120
traced: dict[str, Compiled] = {}
"""The tasks that this process has traced, so that each evaluation needn't trace its own again."""


def make_compiled(settings: EnvSettings) -> VmasEnvs:
    task = settings.task.model_dump(exclude={"max_steps"})
    if (key := repr([task, settings.continuous, settings.device])) not in traced:
        settings.announce("compiling the simulator")
        traced[key] = _in_a_process_of_its_own(settings)
        settings.announce(None)
    if (obstacle := traced[key].obstacle) is None:
        try:
            return CompiledVmasEnvs(settings, traced[key])
        except Exception as error:  # if it is the scenario's own fault, it comes again below
            obstacle = _words_for(error)
    env = VmasEnvs(settings)
    env.uncompiled_because = obstacle
    env.notices["compiled"] = f"The simulator isn't compiled, so it is slower: {obstacle}."
    return env


def build(settings: EnvSettings) -> Compiled:
    Randomness([]).seed(0)
    with torch.no_grad():
        builder = Builder(settings)
        compiled = builder.trace(target_for(torch.device("cpu")))
        rehearse(compiled, settings)
        if settings.device.type != "cpu":
            builder.compile_for(target_for(settings.device))
    return compiled


def _in_a_process_of_its_own(settings: EnvSettings) -> Compiled:
    """The trace then leaves the scenario's globals alone, and a crash costs only the kernel."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_build_and_send, args=(settings, theirs))
    try:
        with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            process.start()  # Python warns of a fork beside threads, whose locks it never takes
        if ours.poll(MOST_SECONDS):
            compiled: Compiled = ours.recv()
            return compiled
        return Compiled(obstacle=f"compiling it took over {MOST_SECONDS} seconds")
    except EOFError:
        return Compiled(obstacle="the process that was compiling it died")
    except OSError as error:
        return Compiled(obstacle=_words_for(error))
    finally:
        ours.close()
        if process.pid is not None:
            process.kill()
            process.join()


def _build_and_send(settings: EnvSettings, pipe: Connection) -> None:
    torch.set_num_threads(1)  # the parent's pool of threads isn't here
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(2 * MOST_SECONDS)  # in case the parent is killed while the scenario hangs
    gc.disable()  # it would go over the growing graph again and again
    try:
        pipe.send(build(settings))
    except (Exception, SystemExit) as error:
        pipe.send(Compiled(obstacle=_words_for(error)))


def _words_for(error: BaseException) -> str:
    if isinstance(error, MarltuiError):
        return one_line(error).rstrip(".")
    return f"trying it gave {one_line(error, with_place=True)}"
