"""An episode of a checkpoint, as a GIF."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from marltui.config.schema import Config
from marltui.config.sections.tasks import CustomTaskConfig
from marltui.errors import MarltuiError
from marltui.learner.checkpoints.loader import CPU, opened_folder
from marltui.learner.data.collection import Collector
from marltui.learner.data.evaluation import acting_in
from marltui.learner.envs.factory import make_env
from marltui.learner.opponents.players import actors_for
from marltui.learner.randomness import Randomness, derive_seed
from marltui.learner.user_code import load, parameters_of
from marltui.runs.episodes import STEP_MILLISECONDS
from marltui.runs.run import Run

MOST_STEPS = 1000
LEAST_SIDE, MOST_SIDE = 200, 400


@torch.no_grad()
def record(
    folder: str, checkpoint: str, seed: int, out: str, progress: Callable[[int], None]
) -> dict[str, Any]:
    """Acts as evaluation does. Returns the number of `steps`, and each group's `returns`."""
    os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"  # for pygame
    torch.set_num_threads(1)
    frames: list[Image.Image] = []
    env_seed = derive_seed(seed, "env")
    with (
        opened_folder(Run(Path(folder)), Path(checkpoint)) as (config, algorithms, carry_over, _),
        Randomness([]).set_aside(derive_seed(seed, "acting")),
        closing(
            make_env(rendering(config), 1, env_seed, CPU, training=False, carry_over=carry_over)
        ) as env,
    ):
        collector = Collector(env, actors_for(config, algorithms, Path(folder)))
        while len(frames) < MOST_STEPS:
            picture = env.render()
            if picture is None and not (pictures := list(_seen_by_agents(collector))):
                raise MarltuiError(
                    f"{config.task.title} gives no picture. Give the env a `render` method that "
                    "returns an RGB array."
                )
            frames.append(_frame(np.hstack(pictures) if picture is None else picture))
            _, step = collector.play(acting_in(config, algorithms))
            progress(len(frames))
            if step.over.any():
                break
    draft = Path(out).with_name(f".{Path(out).name}.{os.getpid()}")
    try:
        options = {"append_images": frames[1:], "duration": STEP_MILLISECONDS, "loop": 0}
        frames[0].save(draft, "GIF", save_all=True, **options)
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)
    returns = {name: total.mean().item() for name, total in step.returns.items()}
    return {"steps": len(frames), "returns": returns}


def rendering(config: Config) -> Config:
    """One env in this process, which is asked for pictures where it can be asked."""
    task = config.task
    asks = task.family.takes_render_mode
    if asks and isinstance(task, CustomTaskConfig):
        asks = "render_mode" in parameters_of(load(task.env))
    kwargs = task.kwargs | ({"render_mode": "rgb_array"} if asks else {})
    return config.with_task(kwargs=kwargs).with_experiment(parallel_collection=False)


def _seen_by_agents(collector: Collector) -> Iterator[Any]:
    """The first group's pixels, for an env that has no picture of its own."""
    for name in collector.env.groups:
        for seen in collector.view_of(name).observation.values():
            if seen.dtype == torch.uint8 and seen.ndim == 5 and seen.shape[-1] == 3:
                yield from seen[0].numpy()
                return


def _frame(picture: Any) -> Image.Image:
    pixels = np.asarray(picture)
    if pixels.dtype != np.uint8:
        pixels = (pixels * (255 if pixels.max() <= 1 else 1)).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(pixels).convert("RGB")
    if (factor := -(-LEAST_SIDE // max(image.size))) > 1:
        image = image.resize(
            (image.width * factor, image.height * factor), Image.Resampling.NEAREST
        )
    image.thumbnail((MOST_SIDE, MOST_SIDE), Image.Resampling.BOX)
    return image.quantize(method=Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
