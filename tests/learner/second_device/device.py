"""A second device that computes on the CPU, and is as strict as a GPU.

It refuses an operation on tensors of both devices, and notes each time that the host would wait for
a GPU. Importing this changes torch for the whole process.
"""

import traceback

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("second")
SECOND = torch.device("second:0")
aten = torch.ops.aten
fault = []
"""While this has a message, every operation on the device raises it."""
waits = []
"""The line of marltui's that caused each."""


def wait():
    ours = [x for x in traceback.extract_stack() if "/marltui/" in x.filename]
    waits.append(" < ".join(f"{x.filename.rpartition('/')[2]}:{x.lineno}" for x in ours[:-4:-1]))


class OnSecond(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        made = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=SECOND, **layout
        )
        made._values_on_cpu = values
        return made

    def __repr__(self):
        return f"OnSecond({self._values_on_cpu})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        assert force, "a GPU's tensor has to be moved to the host first"
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch(operation, *args, **(kwargs or {}))


def dispatch(operation, *args, **kwargs):
    if fault:
        raise RuntimeError(fault[0])
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    on_host, name = [x for x in tensors if x.is_cpu], operation.overloadpacket.__name__
    stays = (kwargs.get("device") or SECOND).type == SECOND.type
    if name == "copy_":
        stays, is_queued = not args[0].is_cpu, args[2:] == (True,)
        if not stays or (on_host and not is_queued):
            wait()
    elif name.endswith("_like") or name.startswith("new_"):
        pass  # which read no values
    elif name in ("index", "index_put", "index_put_", "_index_put_impl_") and not args[0].is_cpu:
        if any(x is not None and (x.is_cpu or x.dtype == torch.bool) for x in args[1]):
            wait()
    elif any(x.ndim for x in on_host) or (operation._schema.is_mutable and tensors[0].is_cpu):
        raise RuntimeError(f"{operation} has tensors on two devices")
    elif not stays or {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & {
        *operation.tags
    }:
        wait()

    def unwrapped(x):
        return (
            torch.device("cpu")
            if x is kwargs.get("device", ...)
            else getattr(x, "_values_on_cpu", x)
        )

    own_args, own_kwargs = tree_map(unwrapped, (args, kwargs))
    # A view has to follow its base, whichever mode that was made in.
    results = operation(*own_args, **own_kwargs)
    if not stays:
        return args[0] if name == "copy_" else results
    if name == "_to_copy" or not tensors:
        return OnSecond(results)
    results = tree_map(lambda x: OnSecond(x) if isinstance(x, torch.Tensor) else x, results)
    return return_and_correct_aliasing(operation, args, kwargs, results)


def copy_from(source, target, non_blocking=False):
    """Torch's own way to a device, as from a list, doesn't go through a subclass."""
    return dispatch(aten.copy_.default, target, source, non_blocking)


FACTORIES = (
    "empty.memory_format empty_strided arange arange.start arange.start_step eye eye.m "
    "randperm randperm.generator"
)
_library = torch.library.Library("aten", "IMPL")
_library.impl("_copy_from", copy_from, "PrivateUse1")
for _name in FACTORIES.split():
    _packet, _, _overload = _name.partition(".")
    _operation = getattr(getattr(aten, _packet), _overload or "default")
    _library.impl(_name, lambda *a, _own=_operation, **k: dispatch(_own, *a, **k), "PrivateUse1")
