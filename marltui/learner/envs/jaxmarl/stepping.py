"""A batch's step as one JAX function: the step itself, resets, masks, and stacking by group."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from marltui.errors import MarltuiError
from marltui.learner.envs.grouped import Outcome, View
from marltui.learner.envs.info import dotted_leaves, numbers_in
from marltui.learner.envs.jaxmarl import spaces
from marltui.learner.envs.jaxmarl.games import EVERYONE, WORLD_STATE, Game
from marltui.learner.envs.python.spaces import agent_spec
from marltui.learner.envs.spec import AgentSpec, GroupSpec, Shapes


class Episode(NamedTuple):
    key: Any
    """Its reset draws from this with 0 folded in, and each step with its own number from 1."""
    n_steps: Any
    state: Any
    views: dict[str, View]


class Carry(NamedTuple):
    """Arrays are `[envs, ...]`."""

    playing: Episode
    spare: Episode
    """The one that follows. Making these only when one is lacking saves most of the resets."""
    has_spare: Any


class Description:
    """What a game's agents see and do, found without running it."""

    def __init__(self, game: Game, with_state: bool) -> None:
        env, self.agents = game.env, dict[str, AgentSpec]()
        seen, _ = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
        self.sees, self.does = dict[str, Any](), dict[str, Any]()
        for agent, name in ((x, str(x)) for x in game.agents):
            if not (isinstance(seen, Mapping) and agent in seen):
                raise MarltuiError(f"The env's reset() has to give a dict that has {agent!r}.")
            declared = None
            with suppress(AttributeError, KeyError):  # it only tells choices and pixels apart
                declared = env.observation_space(agent)
            self.sees[name] = spaces.observation_space(declared, seen[agent])
            self.does[name] = spaces.action_space(env.action_space(agent))
            self.agents[name] = agent_spec(name, self.sees[name], self.does[name])
        state = dotted_leaves(seen[WORLD_STATE], "state") if WORLD_STATE in seen else ()
        self.state: Shapes = {k: x.shape or (1,) for k, x in state if with_state}


class Stepper:
    def __init__(self, game: Game, described: Description, groups: Mapping[str, GroupSpec]) -> None:
        self._game, self._described, self._groups = game, described, groups
        self._ids = {str(agent): agent for agent in game.agents}

    def begin(self, keys: Any) -> Carry:
        first = jax.vmap(self._begin)(keys)
        return Carry(first, first, jnp.zeros(len(keys), bool))

    def restart(self, carry: Carry, which: Any) -> Carry:
        def make_spares() -> Any:
            return jax.vmap(lambda key: self._begin(jax.random.split(key)[0]))(carry.playing.key)

        def choose(fresh: Any, old: Any) -> Any:
            mask = which.reshape(-1, *[1] * (old.ndim - 1))
            return jax.lax.select(jnp.broadcast_to(mask, old.shape), fresh, old)

        is_lacking = (which & ~carry.has_spare).any()
        spare = jax.lax.cond(is_lacking, make_spares, lambda: carry.spare)
        playing = jax.tree.map(choose, spare, carry.playing)
        return Carry(playing, spare, (carry.has_spare | is_lacking) & ~which)

    def step(self, carry: Carry, actions: Any, limit: Any) -> tuple[Carry, dict[str, Outcome], Any]:
        """`limit` is the task's on an episode's steps, on top of the game's own."""
        playing, outcomes, over = jax.vmap(self._step)(carry.playing, actions)
        over |= playing.n_steps >= limit
        return self.restart(carry._replace(playing=playing), over), outcomes, over

    def _begin(self, key: Any) -> Episode:
        seen, state = self._game.env.reset(jax.random.fold_in(key, 0))
        return Episode(key, jnp.int32(0), state, self._views(seen, state))

    def _step(self, episode: Episode, actions: Any) -> tuple[Episode, dict[str, Outcome], Any]:
        game, n_steps = self._game, episode.n_steps + 1
        chosen = {
            self._ids[agent]: spaces.write_action(
                self._described.does[agent], {k: x[place] for k, x in actions[name].items()}
            )
            for name, group in self._groups.items()
            for place, agent in enumerate(group.agents)
        }
        key = jax.random.fold_in(episode.key, n_steps)
        seen, state, rewards, dones, infos = game.step(key, episode.state, chosen)
        if not (isinstance(dones, Mapping) and EVERYONE in dones):
            raise MarltuiError(f"The env's dones have no {EVERYONE!r}, to end an episode.")
        done = jnp.asarray(dones[EVERYONE], bool).reshape(())
        terminated = done & jnp.logical_not(game.is_cut_off(state, n_steps))
        views, outcomes = self._views(seen, state), {}
        numbers = {str(k): numbers_in(x, _number) for k, x in game.infos(state, infos).items()}
        for name, group in self._groups.items():
            reward = jnp.stack([_reward(rewards, self._ids[x]) for x in group.agents])
            each = [numbers[agent] for agent in group.agents]
            info = {
                key: jnp.stack([own.get(key, jnp.nan) for own in each])
                for key in {key: None for own in each for key in own}
            }
            outcomes[name] = Outcome(reward, jnp.full(reward.shape, terminated), views[name], info)
        return Episode(episode.key, n_steps, state, views), outcomes, done

    def _views(self, seen: Any, state: Any) -> dict[str, View]:
        masks, views = self._game.masks(seen, state), {}
        world = dict(dotted_leaves(seen.get(WORLD_STATE), "state"))
        world = {k: jnp.float32(world[k]).reshape(1, *x) for k, x in self._described.state.items()}
        for name, group in self._groups.items():
            each = [self._observation(group, x, seen[self._ids[x]]) for x in group.agents]
            observation = {key: _padded(each, key, x) for key, x in group.observation.items()}
            rows = [jnp.ones(sum(group.choices.values()) * bool(masks), bool)] * len(each)
            for place, agent in enumerate(group.agents):
                if (own := group.own_choices(agent)) and self._ids[agent] in masks:
                    flags = jnp.ravel(jnp.asarray(masks[self._ids[agent]], bool))
                    if len(flags) != len(own):
                        raise MarltuiError(
                            f"{agent}'s mask has {len(flags)} flags, for {len(own)} actions."
                        )
                    row = rows[place]
                    rows[place] = (
                        flags if len(own) == len(row) else row.at[jnp.array(own)].set(flags)
                    )
            views[name] = View(observation, jnp.ones(len(each), bool), jnp.stack(rows), world)
        return views

    def _observation(self, group: GroupSpec, agent: str, given: Any) -> dict[str, Any]:
        entries = spaces.read_observation(self._described.sees[agent], given)
        if (shapes := {k: x.shape for k, x in entries.items()}) != group.own[agent].observation:
            raise MarltuiError(
                f"{agent} observes {shapes} after a step, and {group.own[agent].observation} "
                "after a reset."
            )
        return entries


def _padded(each: list[dict[str, Any]], key: str, shape: tuple[int, ...]) -> Any:
    blank = jnp.zeros(shape, next(own[key].dtype for own in each if key in own))
    given = (own.get(key, blank) for own in each)
    return jnp.stack([jnp.pad(x, [(0, n) for n in np.subtract(shape, x.shape)]) for x in given])


def _number(value: Any) -> Any:
    is_number = isinstance(value, int | float) or getattr(value, "size", 0) == 1
    return jnp.float32(value).reshape(()) if is_number else None


def _reward(rewards: Any, agent: Any) -> Any:
    given = rewards.get(agent) if isinstance(rewards, Mapping) else None
    if (number := _number(given)) is None:
        raise MarltuiError(f"The env's rewards have to be a dict with one number for {agent!r}.")
    return number
