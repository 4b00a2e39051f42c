"""From LLVM's text to machine code, which is cached on disk under that whole text."""

from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import torch

from marltui.learner.disk_cache import cached

ATTRIBUTES = 'attributes #0 = { noinline nounwind "min-legal-vector-width"="512" }'
"""Without the width, LLVM leaves half of AVX-512 unused on Intel's processors."""


class Target(NamedTuple):
    triple: str
    processor: str
    features: str = ""

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")


@cache
def target_for(device: torch.device) -> Target:
    if device.type == "cuda":  # the driver takes PTX on to any later architecture
        return Target("nvptx64-nvidia-cuda", "sm_52")
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def compiled(source: str, target: Target) -> bytes:
    """Returns an object file, or PTX for a GPU."""
    key = f"{llvm.llvm_version_info}{target}{source}"
    return cached("kernels", key, lambda: _assemble(source, target))


@cache
def loaded(binary: bytes) -> Any:
    """The engine is kept for good, since the code lives only as long as its engine does."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
    engine.finalize_object()
    return engine


def _assemble(source: str, target: Target) -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(source)
    model = "default" if target.is_gpu else "jitdefault"  # its constants may be loaded far away
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        target.processor, target.features, opt=1, jit=not target.is_gpu, codemodel=model
    )
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    return machine.emit_assembly(module).encode() if target.is_gpu else machine.emit_object(module)  # type: ignore[no-any-return]
