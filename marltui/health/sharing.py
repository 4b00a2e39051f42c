"""Advice on sharing, which `share_policy_params=auto` follows. See `observers/agreement.py`."""

from collections.abc import Iterator
from itertools import combinations, product
from math import inf
from statistics import fmean

from marltui import formatting
from marltui.config.dotted import as_override
from marltui.config.sections.sharing import MOST_PAIRED, Sharing, block_of_each
from marltui.health.case import Case, Symptom
from marltui.health.history import LEVEL

# In standard errors. Each value rests on ten iterations, so chance is given few tries.
CLEAR_CONFLICT, CLEAR_CROWDING = 5.0, 4.0
# Two blocks stay apart only if their agents' mean conflict is above this.
OTHER_ROLE = 4.0
# With more agreement, two gradients differ mostly in size, as when one agent has learned more.
SAME_AIM = 0.5
# A distance between action distributions (SND), and for how many iterations.
ALIKE, LONG_ENOUGH = 0.05, 40


def split(case: Case) -> Iterator[Symptom]:
    conflict, crowding = (f"sharing/{case.group}/{name}" for name in ("conflict", "crowding"))
    agreement, sharing = f"agreement/{case.group}", _roles(case)
    if case.holds(conflict, lambda x: x > CLEAR_CONFLICT) and sharing is not None:
        message = (
            f"Its agents pull their shared policy in different directions, by "
            f"{case.latest(conflict):.1f} standard errors."
        )
        yield _advice(case, message, sharing, [agreement, conflict])
    elif case.holds(crowding, lambda x: x > CLEAR_CROWDING):
        message = (
            f"Agents that see the same earn less when they act alike, by "
            f"{case.latest(crowding):.1f} standard errors. A shared policy pulls them together."
        )
        yield _advice(case, message, False, [agreement, crowding])


def merge(case: Case) -> Iterator[Symptom]:
    """Fresh policies are alike too, so the return has to have risen, and then levelled."""
    alike = case.holds(key := f"snd/{case.group}", lambda x: 0 < x < ALIKE, LONG_ENOUGH)
    if alike and case.has_gained and _is_level(case, LONG_ENOUGH):
        message = f"Its agents act alike, {formatting.number(case.latest(key))} apart (SND)."
        if saved := _bytes_saved(case):
            message += f" One policy would save {formatting.memory(saved)}."
        yield _advice(case, message, True, [key])


def _advice(case: Case, message: str, sharing: Sharing, keys: list[str]) -> Symptom:
    override = f"experiment.share_policy_params.{case.group}={as_override(sharing)}"
    fix = case.command("try", override)
    return Symptom(message, f"See whether it helps: {fix}", keys, "sharing", "info", sharing)


def _roles(case: Case) -> Sharing | None:
    """Blocks are joined, the most alike first, until evidence parts them. None if none does."""

    def agree(pair: tuple[str, str]) -> bool:
        return case.latest(f"agreement/{case.group}/{'/'.join(pair)}") > SAME_AIM

    pairs = {
        frozenset(pair): 0.0 if agree(pair) else value
        for pair in combinations(case.agents, 2)
        for value in case.history.throughout(f"sharing/{case.group}/conflict/{'/'.join(pair)}", 1)
    }

    def conflict(both: tuple[list[str], list[str]]) -> float:
        return fmean(pairs.get(frozenset(pair), inf) for pair in product(*both))

    blocks = [[agent] for agent in case.agents[:MOST_PAIRED]]
    while blocks[1:] and conflict(both := min(combinations(blocks, 2), key=conflict)) < OTHER_ROLE:
        blocks = [block for block in blocks if block not in both] + [both[0] + both[1]]
    if all(any(pair <= {*block} for block in blocks) for pair in pairs):
        return None
    if len(blocks) == len(case.agents) or len(case.agents) > MOST_PAIRED:
        return False
    ordered = [sorted(block, key=case.agents.index) for block in blocks]
    return sorted(ordered, key=lambda block: case.agents.index(block[0]))


def _is_level(case: Case, n_iterations: int) -> bool:
    """True if the later half of those iterations added under a twentieth to the return's gain."""
    if (returns := case.track(f"return/{case.group}")) is None:
        return False
    ages = [(case.history.iteration - at, value) for at, value in returns.points]
    late = [value for age, value in ages if age < n_iterations / 2]
    early = [value for age, value in ages if n_iterations / 2 <= age < n_iterations]
    if not (late and early) or len(returns.points) < LEVEL:
        return False
    rise = fmean(late) - fmean(early)
    return rise <= abs(returns.best_level - returns.first) / 20


def _bytes_saved(case: Case) -> int:
    if (group := case.run.progress().groups.get(str(case.group))) is None:
        return 0
    n_blocks = max(block_of_each(group.share_policy_params, group.agents)) + 1
    return group.policy_bytes - group.policy_bytes // n_blocks
