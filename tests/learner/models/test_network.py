from pathlib import Path

import pytest
import torch
from torch import nn

from marltui.config.composing.compose import compose
from marltui.errors import UsageError
from marltui.learner.data.experience import minibatches
from marltui.learner.models.cnn import Cnn
from marltui.learner.models.recurrent import Recurrent, rnn_state_size
from marltui.learner.tensors import map_tensors, only_where, take
from tests.learner.support import (
    assert_identical,
    collect,
    iterate,
    make_trainer,
    minibatch,
    steps_of,
    transitions_of,
    weights_of,
    with_gradients,
)
from tests.support import game

MODELS = Path(__file__).parents[2] / "games" / "models.py"


@pytest.mark.parametrize(("name", "fused"), [("gru", nn.GRU), ("lstm", nn.LSTM)])
def test_the_recurrent_cells_equal_torchs(name, fused):
    config = compose([f"model={name}", "model.hidden_size=4", "model.n_layers=2"]).model
    ours, theirs = Recurrent(config, {"x": (3,)}, 1), fused(3, 4, num_layers=2, batch_first=True)
    for depth, cell in enumerate(ours.core):
        for side, layer in (("ih", cell.from_input), ("hh", cell.from_hidden)):
            layer.weight = getattr(theirs, f"weight_{side}_l{depth}")
            layer.bias = getattr(theirs, f"bias_{side}_l{depth}")
    sequence = torch.randn(2, 5, 3)
    outputs, _ = ours((sequence, torch.zeros(2, rnn_state_size(config))))
    torch.testing.assert_close(outputs, ours.head(theirs(sequence)[0]))


@pytest.mark.parametrize("parallel", [False, True])
def test_the_sequence_pass_equals_stepping_across_resets_and_batches(parallel):
    trainer = make_trainer(
        *game("Everything"),
        "task.max_steps=3",
        "model=lstm",
        "experiment.share_policy_params=false",
        f"experiment.parallel_collection={parallel}",
    )
    ppo = trainer.algorithms["agent"]
    for began_mid_episode in (False, True):
        rows = collect(trainer, steps=5).experience["agent"].rows
        [(places, own)] = minibatches(rows, 20, whole_trajectories=True)
        batch = take(rows, places)._replace(is_step=own)
        assert (own.sum(), batch.first_rnn_state.any()) == (20, began_mid_episode)
        log_prob = ppo.distribution(batch).log_prob(batch.decision.action)
        torch.testing.assert_close(log_prob[batch.live], batch.decision.log_prob[batch.live])
    trainer.close()


@pytest.mark.parametrize("model", ["mlp", "gru", "gnn", "deepsets"])
@pytest.mark.parametrize("algorithm", ["mappo", "ippo", "maddpg", "masac", "qmix"])
def test_an_absent_agents_padding_changes_no_loss_or_gradient(algorithm, model):
    actions = "box" if algorithm == "maddpg" else "discrete"
    choices = [f"algorithm={algorithm}", f"model={model}", f"critic_model={model}"]
    trainer = make_trainer(*choices, *game("Everything"), f"task.kwargs.actions={actions}")
    group, batch = trainer.algorithms["agent"], transitions_of(trainer, "agent")
    assert batch.now.view.alive[:4, 0].tolist() == [[1, 1, 0], [1, 1, 1], [1, 0, 1], [1, 0, 1]]

    def result(batch):
        torch.manual_seed(0)
        now = batch.now
        losses = (
            group.losses(minibatch(now, now.reward, now.reward))
            if "ppo" in algorithm
            else group.losses(batch)
        )
        return with_gradients(losses, weights_of(group))

    def padded(alive, nest):
        return map_tensors(lambda x: x + only_where(~alive, torch.ones_like(x)), nest)

    def with_padding(view):
        return view._replace(observation=padded(view.alive, view.observation))

    alive = batch.now.view.alive
    now = batch.now._replace(
        view=with_padding(batch.now.view), reward=padded(alive, batch.now.reward)
    )
    assert_identical(
        result(batch._replace(now=now, ahead=with_padding(batch.ahead))), result(batch)
    )


@pytest.mark.parametrize("layer", ["GraphConv", "GATv2Conv"])
def test_an_agent_with_no_neighbour_hears_nobody_and_gives_a_finite_loss(layer):
    graph = [
        "topology=from_pos",
        "position_key=position",
        "edge_radius=0.5",
        f"gnn_class=torch_geometric.nn.conv.{layer}",
    ]
    trainer = make_trainer(
        "algorithm=ippo",
        *game("Everything"),
        "critic_model=gnn",
        *(f"critic_model.{x}" for x in graph),
    )
    ppo, batch = trainer.algorithms["agent"], steps_of(trainer, "agent")
    batch.view.alive[:] = True
    batch.view.observation["observation.position"][:] = torch.tensor([[0, 0], [0, 0.4], [5, 5]])
    before = ppo.value(batch)
    batch.view.observation["observation.things"][:, :, 1] += 1
    assert (ppo.value(batch) != before).any(0).flatten().tolist() == [True, True, False]
    losses, gradients = with_gradients(
        ppo.losses(minibatch(batch, before.detach(), batch.reward)), weights_of(ppo)
    )
    assert all(value.isfinite().all() for value in (*losses.values(), *gradients))


def test_deepsets_ignores_the_order_of_items_and_of_agents():
    trainer = make_trainer(*game("Everything"), "critic_model=deepsets")
    ppo, batch = trainer.algorithms["agent"], steps_of(trainer, "agent")
    observation = dict(batch.view.observation)
    observation["observation.things"] = observation["observation.things"].flip(-2)
    shuffled = map_tensors(lambda x: x.flip(2), batch.view._replace(observation=observation))
    torch.testing.assert_close(ppo.value(batch._replace(view=shuffled)), ppo.value(batch))


@pytest.mark.parametrize(("guarded", "least", "most"), [(True, 0, 0.05), (False, 0.8, 1)])
def test_the_guard_keeps_the_layer_after_the_encoder_from_saturating(guarded, least, most):
    settings = ["cnn_num_cells=[64]", "cnn_activation_class=torch.nn.ReLU"]
    settings += [f"scale_pixels={guarded}", f"guard_encoder={guarded}"]
    torch.manual_seed(0)
    cnn = Cnn(
        compose(["model=cnn", *(f"model.{x}" for x in settings)]).model, {"x": (20, 20, 3)}, 1
    )
    images, targets = torch.randint(256, (16, 20, 20, 3), dtype=torch.uint8), torch.randn(16, 1)
    optimizer, seen = torch.optim.Adam(cnn.parameters(), 2.5e-4), []
    cnn.head[-2].register_forward_hook(lambda module, inputs, outputs: seen.append(outputs))
    for _ in range(10):
        optimizer.zero_grad()
        (cnn({"x": images}) - targets).square().mean().backward()
        optimizer.step()
    assert least <= (seen[-1].abs() > 0.99).float().mean() <= most


def test_an_encoder_and_its_head_are_measured_apart():
    [row] = iterate(make_trainer(*game("Everything"), "model=cnn", "model.cnn_num_cells=[2]"))
    encoder, head = (row[f"grad_norm/agent/policy.{part}"] for part in ("encoder", "head"))
    assert 0 < encoder < row["grad_norm/agent/policy"] < encoder + head
    assert row["update_ratio/agent/policy.encoder"] > 0


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("cnn", "needs images"),
        ("deepsets", "needs a set to pool"),
        (f"{MODELS}:WrongShape", r"returned \(3, 5\), and should return \(3, 4\)"),
        (f"{MODELS}:Unusal", "Did you mean Unusual"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_training(model, message):
    with pytest.raises(UsageError, match=message):
        make_trainer(f"model={model}")
