"""Advice on sharing, which `share_policy_params=auto` follows. See `sharing/agreement.py`."""

import shlex
from collections.abc import Iterator
from itertools import combinations

from marltui import formatting
from marltui.config.dotted import as_override
from marltui.config.sharing import MOST_PAIRED, Sharing, block_of_each
from marltui.health.case import Case, Symptom
from marltui.health.history import LEVEL

# In standard errors. Each value rests on ten iterations, so chance is given few tries.
CLEAR_CONFLICT, CLEAR_CROWDING = 5.0, 4.0
# Two agents that agree this much stay in one block.
SAME_ROLE = 0.2
# The share of steps in which two agents see the same, and the iterations of a plateau.
INDISTINCT, PLATEAU = 0.02, 20
# Agents that move as one for this share of steps may never get to a clear gain.
INSEPARABLE = 0.25
# A distance between action distributions (SND), and for how many iterations.
ALIKE, LONG_ENOUGH = 0.05, 40


def split(case: Case) -> Iterator[Symptom]:
    conflict, crowding, likeness = (
        f"sharing/{case.group}/{name}" for name in ("conflict", "crowding", "likeness")
    )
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
            f"{case.latest(crowding):.1f} standard errors. One policy can't keep them apart."
        )
        yield _advice(case, message, False, [agreement, crowding])
    elif (
        case.holds(likeness, lambda x: x > INDISTINCT, PLATEAU)
        and case.latest(crowding) > -CLEAR_CROWDING
        and (case.has_gained or case.latest(likeness) > INSEPARABLE)
        and _is_level(case, PLATEAU)
    ):
        message = (
            f"Its return has been level for {PLATEAU} iterations, and in "
            f"{case.latest(likeness):.0%} of steps its policy can't tell two agents apart."
        )
        yield _advice(case, message, False, [likeness])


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
    fix = shlex.join(["marltui", "try", case.run.id, override])
    return Symptom(message, f"See whether it helps: {fix}", keys, "sharing", "info", sharing)


def _roles(case: Case) -> Sharing | None:
    """The agents that are linked by agreement, as blocks. None if that parts nobody."""
    pairs = {
        (a, b): value
        for a, b in combinations(case.agents, 2)
        for value in case.history.throughout(f"agreement/{case.group}/{a}/{b}", 1)
    }
    blocks = [[agent] for agent in case.agents]
    for pair in (pair for pair, value in pairs.items() if value > SAME_ROLE):
        linked = [agent for block in blocks if {*block} & {*pair} for agent in block]
        blocks = [block for block in blocks if block[0] not in linked] + [linked]
    if all(any({*pair} <= {*block} for block in blocks) for pair in pairs):
        return None
    if len(blocks) == len(case.agents) or len(case.agents) > MOST_PAIRED:
        return False
    ordered = [sorted(block, key=case.agents.index) for block in blocks]
    return sorted(ordered, key=lambda block: case.agents.index(block[0]))


def _is_level(case: Case, n_iterations: int) -> bool:
    """The last half of them has added under a twentieth to what the return has gained."""
    if (returns := case.track(f"return/{case.group}")) is None:
        return False
    ages = [(case.history.iteration - at, value) for at, value in returns.points]
    late = [value for age, value in ages if age < n_iterations / 2]
    early = [value for age, value in ages if n_iterations / 2 <= age < n_iterations]
    if not (late and early) or len(returns.points) < LEVEL:
        return False
    rise = sum(late) / len(late) - sum(early) / len(early)
    return rise <= abs(returns.best_level - returns.first) / 20


def _bytes_saved(case: Case) -> int:
    if (group := case.run.progress().groups.get(str(case.group))) is None:
        return 0
    n_blocks = max(block_of_each(group.share_policy_params, group.agents)) + 1
    return group.policy_bytes - group.policy_bytes // n_blocks
