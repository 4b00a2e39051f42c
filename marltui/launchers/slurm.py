"""Handing runs and their evaluations to sbatch, through submitit."""

import io
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from threading import Lock
from typing import Any, TypedDict

from marltui.config.checks import extras
from marltui.config.schema import SlurmConfig
from marltui.errors import UsageError
from marltui.launchers.sbatch_variables import site_settings, without_gpus
from marltui.processes import python
from marltui.runs.home import number_in
from marltui.runs.run import Run
from marltui.vault import look_beside, reveal

_PASSED_ON = {"partition", "account", "qos", "constraint", "cpus_per_task", "setup"}
# A submission changes the environment and stderr, and the dashboard submits from threads.
_submitting = Lock()


class Submitted(TypedDict):
    job: str
    cluster: str | None
    """Set if sbatch names one. On any other cluster the id means another job."""


def has_slurm() -> bool:
    return all(map(shutil.which, ("sbatch", "srun")))


def submit_run(run: Run, launcher: SlurmConfig, sweep: str | None = None) -> Submitted:
    options = _naming(run, launcher, sweep)
    [job] = _submit([run], _supervisor([run], launcher), _literal(run.log_path), launcher, options)
    return job


def submit_evaluation(run: Run, launcher: SlurmConfig, command: list[str], log: Path) -> Submitted:
    """Submit a job with the run's settings, but with no GPU."""
    extra = {key: value for key, value in _additional(launcher).items() if "gpu" not in key}
    if gres := without_gpus(extra.pop("gres", None) or ""):
        extra["gres"] = gres
    launcher = launcher.model_copy(update={"gpus_per_node": 0, "additional_parameters": extra})
    [job] = _submit([run], command, _literal(log), launcher, _naming(run, launcher, run.sweep()))
    return job


def submit_array(sweep: str, runs: Sequence[Run], launcher: SlurmConfig) -> list[Submitted]:
    """A run's number is its index in the array."""
    if len(runs) == 1:
        return [submit_run(runs[0], launcher, sweep)]
    digits = len(runs[0].id) - len(f"{sweep}-")
    log = f"{_literal(runs[0].path.with_name(sweep))}-%{digits}a/{runs[0].log_path.name}"
    first, last = number_in(runs[0]), number_in(runs[-1])
    # submitit would count from 0, and runs that are added to a sweep don't.
    array = f"{first}-{last}%{min(launcher.max_parallel or len(runs), len(runs))}"
    extra = launcher.additional_parameters | {"array": array}
    launcher = launcher.model_copy(update={"additional_parameters": extra})
    jobs = _submit(runs, _supervisor(runs, launcher), log, launcher, {"job_name": sweep})
    return [
        Submitted(job=f"{each['job'].partition('_')[0]}_{index}", cluster=each["cluster"])
        for index, each in enumerate(jobs, first)
    ]


def _naming(run: Run, launcher: SlurmConfig, sweep: str | None) -> dict[str, str]:
    """For a job outside an array. Jobs of one name go one at a time, so few names are a limit."""
    if sweep is None or not launcher.max_parallel:
        return {"job_name": run.id}
    lane = number_in(run) % launcher.max_parallel
    return {"job_name": f"{sweep}.{lane}", "dependency": "singleton"}


def _supervisor(runs: Sequence[Run], launcher: SlurmConfig) -> list[str]:
    # Some versions of srun don't take the job's number of cores unless they are told.
    cores = [f"--cpus-per-task={launcher.cpus_per_task}"] if launcher.cpus_per_task else []
    module = python("marltui.supervisor.slurm", runs[0].path, len(runs))
    return ["srun", "--ntasks=1", *cores, *module]


def _submit(
    runs: Sequence[Run],
    command: list[str],
    log: str,
    launcher: SlurmConfig,
    options: dict[str, Any],
) -> list[Submitted]:
    if not has_slurm():
        raise UsageError("launcher=slurm needs sbatch, and this machine has none on its PATH.")
    extras.SLURM.require("launcher=slurm")
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    class Executor(submitit.SlurmExecutor):
        @property
        def _submitit_command_str(self) -> str:
            """submitit's own command would unpickle a function, and take its signals."""
            return shlex.join(command)

        def _get_job_id_from_submission_command(self, said: Any) -> str:  # type: ignore[override]
            clusters.extend(re.findall(r"on cluster (\S+)", str(said)))
            return super()._get_job_id_from_submission_command(said)

    clusters: list[str] = []
    parameters = _parameters(launcher, log) | options
    # No GPUs, or a flag that is false, is a choice too, though the script has no line for it.
    chosen = parameters | {"gpus_per_node": launcher.gpus_per_node} | _additional(launcher)
    kept = site_settings(os.environ, chosen)
    with _submitting, tempfile.TemporaryDirectory() as scratch, submitit.helpers.clean_env():
        os.environ.update(kept)
        executor = Executor(scratch)
        look_beside(runs[0].path)
        executor.update_parameters(**reveal(parameters))
        try:
            with redirect_stderr(io.StringIO()):  # it prints what it also raises
                jobs = executor.map_array(int, range(len(runs)))  # only their number matters
        except (FailedJobError, FailedSubmissionError) as error:
            raise UsageError(f"Slurm rejected the job.\n{error}") from None
    return [Submitted(job=job.job_id, cluster=next(iter(clusters), None)) for job in jobs]


def _additional(launcher: SlurmConfig) -> dict[str, Any]:
    given = launcher.additional_parameters
    return {key.lstrip("-").replace("-", "_"): value for key, value in given.items()}


def _parameters(launcher: SlurmConfig, log: str) -> dict[str, Any]:
    extra = {key: value for key, value in _additional(launcher).items() if value is not False}
    return launcher.model_dump(include=_PASSED_ON) | {
        "time": launcher.timeout_min,
        "gpus_per_node": launcher.gpus_per_node or None,
        "mem": launcher.mem_gb and f"{max(round(launcher.mem_gb * 1024), 1)}M",
        "signal_delay_s": min(launcher.signal_delay_s, launcher.timeout_min * 60 // 4),
        "wckey": None,
        "use_srun": False,
        "stderr_to_stdout": True,
        "additional_parameters": {"requeue": True, "output": log} | extra,
    }


def _literal(path: Path) -> str:
    return str(path).replace("%", "%%")
