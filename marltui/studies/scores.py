"""What a study judges by, where the user hasn't said."""

from collections.abc import Sequence

from marltui.runs.state.records import Progress

TEAM_RETURN = "team_return"


def default_score(progress: Progress, concerned: Sequence[str] = ()) -> str:
    """Opposed sides cancel in `team_return`, and crippling one of them would even raise it.

    `concerned` are the groups that a change is for, if it isn't for all.
    """
    groups = progress.groups
    learners = [name for name, group in groups.items() if group.plays in (None, "past")]
    concerned = [name for name in learners if name in concerned] or learners
    if len(concerned) > 1:
        return "eval_team_return_vs_random" if progress.opposed else TEAM_RETURN
    if not concerned:
        return TEAM_RETURN
    by_seat = progress.opposed and len(groups) == 1
    return f"{'eval_return_vs_random' if by_seat else 'return'}/{concerned[0]}"
