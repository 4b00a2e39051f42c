"""What a viewer asks of the learner's short-lived jobs: a score, a plan, an exported policy."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from marltui.config.checks import extras
from marltui.config.checks.extras import check_installed
from marltui.config.checks.notices import misread
from marltui.config.code import code_in
from marltui.config.schema import Config
from marltui.config.sections.sharing import check_group
from marltui.config.sections.tasks import BY_AGENT
from marltui.errors import MarltuiError, UsageError, suggest
from marltui.processes import run_job
from marltui.runs.run import Run
from marltui.runs.state.forecast import Plan
from marltui.runs.trust import require_trust


def score(
    run: Run,
    at: str | None,
    episodes: int | None,
    seed: int,
    per_episode: bool = False,
    overrides: Sequence[str] = (),
    record: Path | None = None,
) -> dict[str, Any]:
    checkpoint, values = run.find_checkpoint(at), None
    if record:
        extras.PARQUET.require("A recording")
    require_trust([run])
    if overrides:
        from marltui.client.sources import pin_overrides  # brings Hydra, which is slow to load
        from marltui.config.composing.compose import for_evaluation

        stored = checkpoint.steering().config
        overrides = pin_overrides(overrides, for_evaluation(stored, overrides), run.path)
        check_installed(config := for_evaluation(stored, overrides))
        is_known = config.task.name == run.config()["task"]["name"]
        for group in config.plays if is_known and config.task.group_map != BY_AGENT else ():
            check_group(group, [*run.progress().groups, *config.task.named_groups])
        values = config.plain()
    episodes = episodes or run.config()["experiment"]["evaluation_episodes"]
    try:
        with _draft_of(record) if record else nullcontext() as draft:
            request = {"at": checkpoint.id, "episodes": episodes, "seed": seed, "values": values}
            result: dict[str, Any] = run_job(
                "evaluation:score", folder=run.path, record=draft, **request
            )
    except MarltuiError as error:
        raise MarltuiError(f"Evaluating {checkpoint.id} of {run.id} failed. {error}") from None
    if not per_episode:
        del result["per_episode"]
    about = {"checkpoint": checkpoint.id, "iteration": checkpoint.iteration}
    return result | about | {"episodes": episodes, "seed": seed}


def plan(config: Config, with_prints: bool = False) -> Plan:
    """`with_prints` passes what the user's code prints on to stderr."""
    check_installed(config)
    hints = misread(values := config.plain())
    prints = with_prints and any(not x.startswith("torch.") for x in code_in(values).values())
    try:
        made = Plan.model_validate(run_job("plan:plan", prints=prints, values=values))
    except MarltuiError as error:
        raise UsageError(" ".join([f"This run couldn't start. {error}", *hints])) from None
    made.warnings += hints
    return made


def export(
    run: Run,
    at: str | None,
    group: str | None,
    agent: str | None,
    out: Path,
    greedy: bool = False,
) -> dict[str, Any]:
    """As ONNX if the name ends in `.onnx`, and otherwise through `torch.export`."""
    checkpoint, groups = run.find_checkpoint(at), run.progress().groups
    require_trust([run])
    if group is not None and group not in groups:
        raise UsageError(f"There is no group {group!r}. {suggest(group, groups)}")
    if agent is not None:
        homes = {x: name for name in groups if group in (None, name) for x in groups[name].agents}
        if (group := homes.get(agent)) is None:
            raise UsageError(f"There is no agent {agent!r}. {suggest(agent, homes)}")
    if onnx := out.suffix.lower() == ".onnx":
        extras.ONNX.require("ONNX")
    request = {"checkpoint": checkpoint.id, "group": group, "agent": agent, "onnx": onnx}
    request["greedy"] = greedy
    try:
        with _draft_of(out) as draft:
            about: dict[str, Any] = run_job("export:export", folder=run.path, out=draft, **request)
    except MarltuiError as error:
        raise MarltuiError(f"Exporting {checkpoint.id} of {run.id} failed. {error}") from None
    return about | {"path": str(out.absolute()), "format": "onnx" if onnx else "torch"}


@contextmanager
def _draft_of(out: Path) -> Iterator[Path]:
    """A file beside it, which takes its place at the end, so that a failure leaves it whole."""
    with tempfile.TemporaryDirectory(prefix=".", dir=out.absolute().parent) as folder:
        yield (draft := Path(folder) / "draft")
        draft.replace(out)
