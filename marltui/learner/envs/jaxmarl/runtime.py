"""JAX in a process that it shares with torch."""

import contextlib
import io
import os
from functools import cache
from typing import Any

import torch

from marltui.learner.disk_cache import folder_for
from marltui.learner.machine_code import target_for

# JAX reads this as it starts. Otherwise it takes three quarters of a GPU at once.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@cache
def start() -> None:
    """JAX gets torch's number of threads, and no GPU that the run isn't on."""
    os.environ.setdefault("PJRT_NPROC", str(torch.get_num_threads()))
    import jax

    if torch.cuda.is_initialized():
        jax.config.update("jax_cuda_visible_devices", str(torch.cuda.current_device()))
    else:
        jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # torch would only wait for it
    # A home that several machines share must not give one of them another's machine code.
    if folder := folder_for("jax", repr(target_for(torch.device("cpu")))):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with contextlib.redirect_stdout(io.StringIO()):  # it prints as it is imported
        import jaxmarl.environments  # noqa: F401


def compiled(traced: Any) -> Any:
    """Without YNNPACK, whose calls cost more than a game's small sums, and double SMAX's step."""
    import jax

    lowered = traced.lower()
    try:
        return lowered.compile({"xla_cpu_experimental_ynn_fusion_type": ""})
    except jax.errors.JaxRuntimeError:  # not every release has the option
        return lowered.compile()


def device_beside(device: torch.device) -> Any:
    """JAX's own name for that GPU, or else its CPU."""
    import jax

    gpus = (x for x in jax.devices() if x.platform == "gpu" and device.type == "cuda")
    return next((x for x in gpus if x.local_hardware_id == device.index), jax.devices("cpu")[0])
