"""The tasks that the defaults are tuned on, and those held out, each with its yardstick."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import torch


class Task(NamedTuple):
    overrides: list[str]
    yardstick: float | Callable
    """A team's return, or a policy from a group's name and its observations to its action."""
    source: str
    continuous: bool = True
    discrete: bool = True


def vmas_heuristic(scenario):
    def act(group, seen):
        policy = importlib.import_module(f"vmas.scenarios.{scenario}").HeuristicPolicy(True)
        return torch.stack([policy.compute_action(x, u_range=1.0) for x in seen.unbind(1)], 1)

    return act


def toward(offset, velocity, gain=5.0, damping=2.0):
    return (gain * offset - damping * velocity).clamp(-1, 1)


def gather(group, seen):
    """Each agent keeps to a place of its own beside the target."""
    angles = torch.arange(seen.shape[1]) * 2 * torch.pi / seen.shape[1]
    places = 0.3 * torch.stack([angles.cos(), angles.sin()], -1)
    return toward(places - seen[..., 4:6], seen[..., 2:4])


def push_from_inside(group, seen):
    return toward(-seen[..., 8:10], seen[..., 4:6], gain=20)


def nearest_goes(group, seen):
    distance = seen[..., 4:6].norm(dim=-1, keepdim=True)
    return seen[..., 4:6] / distance * (distance == distance.amin(1, keepdim=True))


def each_to_its_food(group, seen):
    foods = seen[..., 4:].unflatten(-1, (-1, 3))[..., :2]
    return toward(foods.diagonal(dim1=1, dim2=2).mT, seen[..., 2:4])


def mpe_move(seen, heard):
    """To the landmark that was named. MPE takes a force as five numbers from 0 to 1."""
    offset = (seen[..., 2:8].unflatten(-1, (3, 2)) * heard[..., None]).sum(-2)
    x, y = toward(offset, seen[..., :2]).unbind(-1)
    return torch.stack([0 * x, -x, x, -y, y], -1).clamp_min(0)


def named(colour, n_words):
    return torch.nn.functional.one_hot(colour.argmax(-1), n_words).float()


def refer(group, seen):
    return torch.cat([mpe_move(seen, seen[..., 11:14]), named(seen[..., 8:11], 10)], -1)


def speak_or_listen(group, seen):
    return named(seen, 3) if group == "speaker" else mpe_move(seen, seen[..., 8:])


def vmas(name, policy=None):
    source = "a scripted policy" if policy else "VMAS's heuristic"
    return Task([f"task=vmas/{name}"], policy or vmas_heuristic(name), source)


def foraging(size):
    given = ["task=lbf/foraging", f"task.id=Foraging-{size}-v3"]
    return Task(given, 1.0, "the optimum", continuous=False)


def mpe(name, yardstick, source="a scripted policy"):
    return Task([f"task=pettingzoo/{name}", "task.max_cycles=25"], yardstick, source)


def mujoco(name, n_agents, published, source):
    """Each agent sees the whole body, and gets the whole reward."""
    whole = [f"task.kwargs.local_categories=[{','.join(['[qpos,qvel]'] * 4)}]", "task.agent_obsk=3"]
    return Task([f"task=mamujoco/{name}", *whole], n_agents * published, source, discrete=False)


TUNING = {
    "balance": Task(["task=vmas/balance"], 4 * 63, "the heuristic in VMAS's paper"),
    "flocking": vmas("flocking", gather),
    # An agent earns the distance to its goal, and two points of the square are 1.043 apart.
    "navigation": Task(["task=vmas/navigation"], 3 * 1.043, "the optimum"),
    "foraging": foraging("8x8-2p-3f"),
    "foraging-10x10": foraging("10x10-3p-3f"),
    "spread": mpe("simple_spread", -28.6, "the recipe `spread_matd3`"),
    "reference": mpe("simple_reference", refer),
    "half-cheetah": mujoco("half_cheetah_2x3", 2, 4400, "the target of its recipe"),
}
HELD_OUT = {
    "discovery": vmas("discovery"),
    "wheel": vmas("wheel"),
    "reverse-transport": vmas("reverse_transport", push_from_inside),
    "dropout": vmas("dropout", nearest_goes),
    "dispersion": vmas("dispersion", each_to_its_food),
    "foraging-2s": foraging("2s-8x8-2p-2f"),
    "speaker-listener": mpe("simple_speaker_listener", speak_or_listen),
    "hopper": mujoco("hopper_3x1", 3, 2383, "CleanRL's PPO at 1M frames"),
}
TASKS = TUNING | HELD_OUT
