"""A TorchRL env's own `rollout`, as a check on how marltui steps the env and reads it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from marltui.learner.envs.grouped import Outcome
from marltui.learner.envs.spec import GroupSpec
from marltui.learner.envs.torchrl_specs import flat

Played = tuple[dict[str, Outcome], Tensor, Any]
"""A step's outcomes, whether it ended the episode, and the tensordict with its actions."""


def first_departure(
    env: Any,
    played: Sequence[Played],
    drawing: Callable[[int], Any],
    places: Mapping[str, tuple[str, int]],
    groups: Mapping[str, GroupSpec],
    turn_based: bool,
) -> str | None:
    """Over the first episode, or as much of it as was played. The words have no drawn numbers."""
    n_steps = next((n for n, (_, over, _) in enumerate(played, 1) if over), len(played))
    refused: list[str] = []
    with ExitStack() as seeded, torch.no_grad():
        steps = iter(enumerate(played, 1))

        def policy(data: Any) -> Any:
            number, (_, _, ours) = next(steps)
            ours = ours if env.batch_size else ours[0]
            data.update(ours.select(*env.action_keys).clone().to(env.device or "cpu"))
            if not turn_based:  # where an agent that waits repeats its last move
                refused.extend(_masked_actions(env, data, number))
            seeded.enter_context(drawing(number))
            return data

        seeded.enter_context(drawing(0))
        theirs = env.rollout(
            n_steps, policy, break_when_any_done=False, return_contiguous=False, trust_policy=True
        )
    for number, (outcomes, _, _) in enumerate(played[: theirs.shape[-1]], 1):
        after = theirs[..., number - 1]["next"]
        after = after[0] if env.batch_size else after
        for name, outcome in outcomes.items():
            for place, agent in enumerate(groups[name].agents):
                own = flat(after[places[agent][0]][places[agent][1]])
                own.setdefault("reward", after.get("reward", None))
                found = {"reward": outcome.reward} | outcome.view.observation
                for key in (x for x in found if x in own and _differs(found[x][0, place], own[x])):
                    return f"In step {number}, {agent}'s {key} differs."
        if any(after.get(key).all() for key in env.done_keys if isinstance(key, str)):
            break  # the library has reset it, with other draws
    return next(iter(refused), None)


def _masked_actions(env: Any, data: Any, number: int) -> Iterator[str]:
    for key in env.action_keys:
        spec = env.full_action_spec[key]
        is_masked = isinstance(mask := getattr(spec, "mask", None), Tensor) and mask.any(-1).all()
        if is_masked and not spec.is_in(data[key]):
            yield f"In step {number}, its spec doesn't allow the {'.'.join(key)} that was taken."


def _differs(ours: Tensor, theirs: Tensor) -> bool:
    theirs = torch.atleast_1d(theirs).float().cpu()
    ours = torch.atleast_1d(ours).float()
    ours = ours[tuple(map(slice, theirs.shape))] if ours.ndim == theirs.ndim else ours
    return not torch.allclose(ours.flatten(), theirs.flatten(), 1e-4, 1e-5, equal_nan=True)
