"""Rules about what the env gives: rewards, episodes and observations."""

from collections.abc import Iterator
from statistics import median

from marltui.config.declaration import declaration_in
from marltui.formatting import number
from marltui.health.case import PERSISTENT, Case, Symptom

# A sparse reward may take a few batches to be found.
REWARD_PATIENCE = 5
# At the default batch this is 500 steps of each env, and most tasks end sooner.
EPISODE_PATIENCE = 10
# Where episodes did end before, only a silence of this many steps says that they have ceased to.
LONG_EPISODE = 5000
# One such feature among 100 saturates half of a fresh Tanh layer. Healthy runs stay under 3.
LARGE_INPUT = 50.0
# Agents of one group learn at different speeds, but hardly a quarter as much as the rest.
SHARE_OF_GAIN = 0.25


def constant_reward(case: Case) -> Iterator[Symptom]:
    """A fixed reward for surviving still teaches, through the episodes' lengths."""
    keys = [f"reward/{case.group}/{end}" for end in ("min", "max")]
    low, high = map(case.track, keys)
    if not (low and high and len(low.points) >= REWARD_PATIENCE and low.lowest == high.highest):
        return
    returns, spread = (case.track(f"{name}/{case.group}") for name in ("return", "return_std"))
    if returns and spread and (returns.highest > returns.lowest or spread.highest > 0):
        return
    message = f"Every reward so far has been {number(low.lowest)}, so there is nothing to learn."
    fix = "Check that the env pays these agents, or shape a reward that they can't find by chance."
    yield Symptom(message, fix, keys, "reward")


def no_episodes(case: Case) -> Iterator[Symptom]:
    returns, frames = case.track(f"return/{case.group}"), case.track("frames")
    silent = case.history.iteration - (returns.last_seen if returns else 0)
    if frames is None or silent < PERSISTENT:
        return
    declaration = declaration_in(case.config["algorithm"])
    kind = "on" if declaration and declaration.on_policy else "off"
    n_envs = case.setting(f"experiment.{kind}_policy_n_envs_per_worker")
    steps_each = frames.latest / case.history.iteration / n_envs
    steps, limit = silent * steps_each, case.setting("task.max_steps")
    if returns and steps < LONG_EPISODE:
        return
    length = min(
        (case.setting("experiment.max_n_iters") or float("inf")) * steps_each,
        (case.setting("experiment.max_n_frames") or float("inf")) / n_envs,
    )
    will_end = limit is not None and limit <= length
    message = f"No episode has ended in {steps:,.0f} steps of each env, so there is no return."
    fix = f"Have the env end its episodes, or set a limit: {case.fork('task.max_steps', 100)}"
    if will_end:
        fix = f"Wait: the time limit ends them at step {limit:,}."
    in_earnest = silent >= EPISODE_PATIENCE and not will_end
    yield Symptom(message, fix, ["frames"], "episodes", "warning" if in_earnest else "info")


def unscaled_input(case: Case) -> Iterator[Symptom]:
    for entry, key in case.names("input", "scale").items():
        if case.holds(key, lambda scale: scale >= LARGE_INPUT, times=2):
            ends = [key.removesuffix("scale") + end for end in ("min", "max")]
            low, high = (number(case.latest(end)) for end in ends)
            message = f"Its values run from {low} to {high}, and networks expect about -1 to 1."
            fix = f"Divide it by about {number(case.latest(key))} in the env. Give pixels as uint8."
            if raw := case.turning_on("scale_pixels"):
                fix = f"Start anew with the pixels scaled: {case.relaunch(raw)}"
            yield Symptom(message, fix, [key, *ends], entry)


def agent_behind(case: Case) -> Iterator[Symptom]:
    tracks = {agent: case.track(f"return/{case.group}/{agent}") for agent in case.agents}
    returns = {agent: track.last(PERSISTENT) for agent, track in tracks.items() if track}
    if len(returns) < 2 or (track := case.track("episodes")) is None or len(track.points) <= 3:
        return
    gains = {agent: case.gain(agent) for agent in returns}
    for agent, own in returns.items():
        others = [other for other in returns if other != agent]
        typical = median(gains[other] for other in others)
        if typical <= 2 * case.chance_gain or gains[agent] >= SHARE_OF_GAIN * typical:
            continue
        # It must also be worse off: an agent that began well has little to gain.
        theirs = list(map(median, zip(*(returns[other] for other in others), strict=True)))
        if all(x < usual - typical / 2 for x, usual in zip(own, theirs, strict=True)):
            message = (
                f"Its return has changed by {number(gains[agent])}, while the others have gained "
                f"{number(typical)}."
            )
            fix = (
                "Check its observations, actions and rewards. If its job differs, give it a policy "
                f"of its own: marltui share {case.run.id} off --group {case.group}"
            )
            yield Symptom(message, fix, [f"return/{case.group}/{a}" for a in returns], agent)
