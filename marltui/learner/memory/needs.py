"""What each group of a config needs, wherever it is put."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch

from marltui.config.schema import Config
from marltui.errors import MarltuiError
from marltui.learner.acceleration.capture import MOST_BYTES
from marltui.learner.acceleration.install import UPDATES_BEFORE_TAPES, swap_layers
from marltui.learner.algorithms.base import Algorithm
from marltui.learner.algorithms.factory import make_algorithms
from marltui.learner.data.experience import MOST_RECENT_BYTES, MOST_RECENT_FRAMES, Decision, Rows
from marltui.learner.envs.grouped import View
from marltui.learner.envs.spec import Box, GroupSpec
from marltui.learner.machine import place
from marltui.learner.memory.ledger import peak_bytes
from marltui.learner.models.stacked import evaluating
from marltui.learner.randomness import Randomness
from marltui.learner.sharing.diversity import frames_to_compare
from marltui.learner.tensors import leaves, map_tensors
from marltui.learner.torch_private import processor_has_bf16
from marltui.runs.state.forecast import GroupPlan

# Where a pass has to be real, it is made on so few and scaled up.
FEW_FRAMES = 8
# The passes copy a part of the batch, and take several times that to work on it.
PASSES_OVER_RECENT = 6


class Needs(NamedTuple):
    """In bytes."""

    plan: GroupPlan
    weights: int
    """With target networks."""
    trained: int
    """One copy of the weights that train."""
    update: int
    """A minibatch, its activations and its gradients, at their peak."""
    captured: bool
    """Whether its update will be, if it is small enough."""
    passes: int
    """What the tapes of the passes behind its metrics keep, if the run is long enough for tapes."""
    batch: int
    recent: int
    replay: int


def needs_of(
    config: Config, specs: Mapping[str, GroupSpec], views: Mapping[str, View]
) -> dict[str, Needs]:
    """`views` are `[envs, agents, ...]`, and only their shapes and types matter."""

    def on(device: torch.device) -> dict[str, Needs]:
        with Randomness([]).set_aside(0), device:
            algorithms = make_algorithms(config, specs, device, device)
            return {
                name: _measure(config, group, views[name]) for name, group in algorithms.items()
            }

    try:
        return on(torch.device("meta"))
    except MarltuiError:
        raise
    except Exception:  # a model that looks at its values, as a GNN does, needs real ones
        return on(torch.device("cpu"))


def weight_bytes(config: Config, specs: Mapping[str, GroupSpec]) -> dict[str, int]:
    """By group. Empty for a model that can't be built without being allocated."""
    meta = torch.device("meta")
    with suppress(Exception), Randomness([]).set_aside(0), meta:
        return {
            name: sum(x.nbytes for module in algorithm.modules.values() for x in module.weights)
            for name, algorithm in make_algorithms(config, specs, meta, meta).items()
        }
    return {}


def _measure(config: Config, algorithm: Algorithm, view: View) -> Needs:
    experiment, modules = config.experiment, algorithm.modules.values()
    off_policy, view = not algorithm.on_policy, algorithm.inputs.shown(view)
    if place(config.for_group(algorithm.spec.name)).train == "cpu":  # its fast layers hold more
        bf16 = experiment.precision == "bf16" or (
            experiment.precision == "auto" and processor_has_bf16()
        )
        for module in modules:
            swap_layers(module.network, "plain" if experiment.kernels == "plain" else "blas", bf16)
    critics = [algorithm.modules[name].network for name in algorithm.critics]

    def forward(n_frames: int) -> torch.Tensor:
        rows = _blank_rows(algorithm, view, n_frames)
        # DDPG and SAC run the critic on the action that was taken, and on the policy's.
        outputs = [algorithm.critic_outputs(critic, rows) for critic in critics * (1 + off_policy)]
        outputs.append(algorithm.policy.network(rows.view))
        return torch.stack([each.sum() for each in outputs]).sum()

    def update(n_frames: int) -> None:
        forward(n_frames).backward()
        algorithm.updater.clear_gradients()

    def act(n_frames: int) -> None:
        with evaluating(algorithm.policy.network) as policy:
            policy(_blank_rows(algorithm, view, n_frames).view)

    def peak(compute: Callable[[int], object], n_frames: int) -> int:
        if algorithm.device.type == "meta":
            return peak_bytes(partial(compute, n_frames))
        few, more = (peak_bytes(partial(compute, n)) for n in (FEW_FRAMES, 2 * FEW_FRAMES))
        return few + (more - few) * max(n_frames - FEW_FRAMES, 0) // FEW_FRAMES

    size = experiment.on_policy_minibatch_size
    size = experiment.off_policy_train_batch_size if off_policy else size
    # On few frames, the gradients set an update's peak and hide how it grows.
    peaks = [peak(update, size), peak(forward, size)]
    if experiment.collect_with_grad:
        peaks.append(peak(act, config.frames_per_iteration))
    if max(algorithm.policy.blocks) > 0:
        peaks.append(peak(torch.no_grad()(act), frames_to_compare(config, algorithm)))

    row = sum(column.nbytes for column in leaves(_blank_rows(algorithm, view, 1)))
    frames, limit = config.frames_per_iteration, config.task.max_steps
    # Each trajectory is closed by one more row.
    rows_a_frame = 1 + 1 / min(config.steps_per_iteration, limit or frames)
    stored = min(experiment.off_policy_memory_size, config.iterations_left(0, 0) * frames)
    networks = {each for module in modules for each in (module.network, module.target)}
    recent = min(row * min(frames, MOST_RECENT_FRAMES), MOST_RECENT_BYTES)
    updates = experiment.on_policy_n_minibatch_iters * math.ceil(frames / size)
    updates = experiment.off_policy_n_optimizer_steps if off_policy else updates
    captured = bool(experiment.capture and algorithm.capturable)
    is_taped = captured and updates * config.iterations_left(0, 0) > UPDATES_BEFORE_TAPES
    return Needs(
        _plan_of(config, algorithm),
        weights=sum(weight.nbytes for network in networks for weight in network.parameters()),
        trained=sum(weight.nbytes for module in modules for weight in module.weights),
        update=max(peaks),
        captured=captured,
        passes=min(PASSES_OVER_RECENT * recent, MOST_BYTES["cpu"]) * is_taped,
        batch=round(row * frames * rows_a_frame),
        recent=recent,
        replay=round(row * stored * rows_a_frame) * off_policy,
    )


def _blank_rows(algorithm: Algorithm, view: View, n_frames: int) -> Rows:
    """A recurrent model holds as much for these frames side by side as it would for a sequence."""
    view = view._replace(others=algorithm.peers.absent())
    seen = map_tensors(lambda x: torch.ones(n_frames, 1, *x.shape[1:], dtype=x.dtype), view)
    zeros = torch.zeros(seen.alive.shape)
    action = {
        name: torch.zeros(*zeros.shape, head.size) if isinstance(head, Box) else zeros.long()
        for name, head in algorithm.spec.action.items()
    }
    rnn_state = torch.zeros(*zeros.shape, algorithm.rnn_state_size)
    decision, info = (
        Decision(action, zeros, rnn_state),
        dict.fromkeys(algorithm.info_in_rows, zeros),
    )
    return Rows(seen, decision, zeros, zeros.bool(), seen.alive[..., 0], info)


def _plan_of(config: Config, algorithm: Algorithm) -> GroupPlan:
    spec = algorithm.inputs.env_spec
    return GroupPlan(
        agents=list(spec.agents),
        algorithm=config.for_group(spec.name).algorithm.label,
        share_policy_params=algorithm.sharing,
        observation={name: list(shape) for name, shape in spec.observation.items()},
        action={name: repr(head) for name, head in spec.action.items()},
        policy_parameters=algorithm.policy.n_parameters,
        parameters={name: module.n_parameters for name, module in algorithm.modules.items()},
    )
