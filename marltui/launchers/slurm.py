"""Handing runs to sbatch, through submitit."""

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

from marltui.config import extras
from marltui.config.schema import SlurmConfig
from marltui.errors import UsageError
from marltui.processes import python
from marltui.runs.run import Run

_PASSED_ON = {"partition", "account", "qos", "constraint", "cpus_per_task", "setup"}
# A submission changes the environment and stderr, and the dashboard submits from threads.
_submitting = Lock()


# What the user sets for every submission. submitit drops it along with what a job around us set.
_SITE_SETTINGS = re.compile(r"SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT)|SBATCH_\w+")
# These would overrule the script's own lines.
_OURS = (
    "JOB_NAME",
    "OUTPUT",
    "ERROR",
    "OPEN_MODE",
    "ARRAY_INX",
    "NO_REQUEUE",
    "SIGNAL",
    "TIMELIMIT",
    "WAIT",
)


class Submitted(TypedDict):
    job: str
    cluster: str | None
    """If sbatch names one, the id means another job on any other."""


def has_slurm() -> bool:
    return all(map(shutil.which, ("sbatch", "srun")))


def submit_run(run: Run, launcher: SlurmConfig, sweep: str | None = None) -> Submitted:
    options = {"job_name": run.id}
    if sweep is not None and launcher.max_parallel:
        # It has left its array. Jobs of one name go one at a time, so so many names are a limit.
        lane = int(run.id.rpartition("-")[2]) % launcher.max_parallel
        options = {"job_name": f"{sweep}.{lane}", "dependency": "singleton"}
    [job] = _submit([run], _literal(run.log_path), launcher, options)
    return job


def submit_array(sweep: str, runs: Sequence[Run], launcher: SlurmConfig) -> list[Submitted]:
    """A run's number is its index in the array."""
    if len(runs) == 1:
        return [submit_run(runs[0], launcher, sweep)]
    digits = len(runs[0].id) - len(f"{sweep}-")
    log = f"{_literal(runs[0].path.with_name(sweep))}-%{digits}a/{runs[0].log_path.name}"
    options = {"job_name": sweep, "array_parallelism": launcher.max_parallel or len(runs)}
    return _submit(runs, log, launcher, options)


def _submit(
    runs: Sequence[Run], log: str, launcher: SlurmConfig, options: dict[str, Any]
) -> list[Submitted]:
    if not has_slurm():
        raise UsageError("launcher=slurm needs sbatch, and this machine has none on its PATH.")
    extras.SLURM.require("launcher=slurm")
    import submitit
    from submitit.core.utils import FailedJobError, FailedSubmissionError

    # Some versions of srun don't take the job's number of cores unless they are told.
    cores = [f"--cpus-per-task={launcher.cpus_per_task}"] if launcher.cpus_per_task else []
    supervisor = python("marltui.supervisor.slurm", runs[0].path, len(runs))

    class Executor(submitit.SlurmExecutor):
        @property
        def _submitit_command_str(self) -> str:
            """In place of submitit's own, which would unpickle a function, and take its signals."""
            return shlex.join(["srun", "--ntasks=1", *cores, *supervisor])

        def _get_job_id_from_submission_command(self, said: Any) -> str:  # type: ignore[override]
            clusters.extend(re.findall(r"on cluster (\S+)", str(said)))
            return super()._get_job_id_from_submission_command(said)

    clusters: list[str] = []
    chosen = [key.upper() for key, value in _parameters(launcher, log).items() if value]
    chosen += [key.upper() for key in _parameters(launcher, log)["additional_parameters"]]
    kept = {
        name: value
        for name, value in os.environ.items()
        if _SITE_SETTINGS.fullmatch(name) and name.removeprefix("SBATCH_") not in (*_OURS, *chosen)
    }
    with _submitting, tempfile.TemporaryDirectory() as scratch, submitit.helpers.clean_env():
        os.environ.update(kept)
        executor = Executor(scratch)
        executor.update_parameters(**_parameters(launcher, log), **options)
        try:
            with redirect_stderr(io.StringIO()):  # it prints what it also raises
                jobs = executor.map_array(int, range(len(runs)))  # only their number matters
        except (FailedJobError, FailedSubmissionError) as error:
            raise UsageError(f"Slurm rejected the job.\n{error}") from None
    return [Submitted(job=job.job_id, cluster=next(iter(clusters), None)) for job in jobs]


def _parameters(launcher: SlurmConfig, log: str) -> dict[str, Any]:
    extra = {
        key.lstrip("-").replace("-", "_"): value
        for key, value in launcher.additional_parameters.items()
        if value is not False
    }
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
