"""One traced call as a kernel: what the call reads, what it changes and what it gives."""

from collections.abc import Container

from torch import Tensor

from marltui.learner.envs.compiled.kernel import ROUNDING, Code, Port
from marltui.learner.envs.compiled.llvm import Program, compile_program
from marltui.learner.envs.compiled.scalars import Scalar, constant, given, rows_read_by, where
from marltui.learner.envs.compiled.state_scan import StateScan
from marltui.learner.envs.compiled.state_table import Slot, count_rows
from marltui.learner.envs.compiled.tracer import Tracer
from marltui.learner.envs.compiled.variant import Flat
from marltui.learner.machine_code import Target


class TracedCall:
    def __init__(
        self,
        tracer: Tracer,
        before: StateScan,
        slots: list[Slot],
        replaced: Container[str],
        inputs: Flat,
    ) -> None:
        """Make the call while the tracer listens, and then `finish`."""
        self.tracer, self._slots = tracer, slots
        self._tensors: dict[str, Tensor] = {}
        for slot in slots:
            if slot.path in replaced or 0 in before[slot.path].stride():
                before[slot.path] = before[slot.path].clone()
            self._tensors[slot.path] = before[slot.path]
            tracer.take(before[slot.path], "state", min(slot.rows, default=0), slot.axis)
        self.origins = {
            row: x.scalar.detail[1]
            for slot in slots
            for row, x in zip(
                slot.rows, tracer.by_env(before[slot.path], slot.axis)[0], strict=True
            )
        }
        """The row that stands for each row, which is another one where tensors are views."""
        self._inputs = [Port.of(tensor, key=key) for key, tensor in inputs.items()]
        for number, tensor in enumerate(inputs.values()):
            tracer.take(tensor, f"input{number}")

    def finish(self, outputs: Flat, after: StateScan) -> None:
        tracer, changes = self.tracer, dict[int, Scalar]()
        for slot in self._slots:
            scalars = tracer.results(after[slot.path], slot.path, slot.axis)
            for row, scalar in zip(slot.rows, scalars, strict=True):
                if scalar is not given("state", row, scalar.kind):
                    changes[row] = scalar
        failed = constant(0, "double")
        for number, holds in reversed([*enumerate(tracer.guards, 1)]):
            failed = where(holds, failed, number)
        results = [(Port.of(x, key=k), tracer.results(x, "/".join(k))) for k, x in outputs.items()]
        self.program = Program(
            n_state_rows=count_rows(self._slots),
            inputs={f"input{n}": port for n, port in enumerate(self._inputs)}
            | {f"draw{n}": port for n, port in enumerate(tracer.draws)}
            | {"rounding": ROUNDING},
            outputs=[*results, (Port(key=("failed",), shape=[], dtype="int32"), [failed])],
            changes=list(changes.values()),
        )
        self.changes = changes
        given_out = (x for _, scalars in self.program.outputs for x in scalars)
        self._read_rows = rows_read_by([*changes.values(), *given_out])

    @property
    def written(self) -> set[str]:
        """The tensors that the call changes in place."""
        addresses = {path: x.untyped_storage().data_ptr() for path, x in self._tensors.items()}
        return {path for path, x in addresses.items() if x in self.tracer.changed_in_place}

    @property
    def read(self) -> set[str]:
        """The tensors whose values the call uses or leaves in place."""
        unused = self.changes.keys() - self._read_rows
        return {slot.path for slot in self._slots if not unused.issuperset(slot.rows)}

    def first_difference(self, other: "TracedCall") -> str | None:
        """Names a result that the other call works out differently."""
        ours, theirs = (x._results_by_name() for x in (self, other))
        return next((name for name in ours if ours[name] != theirs.get(name)), None)

    def _results_by_name(self) -> dict[str, list[Scalar | None]]:
        *outputs, (_, failed) = self.program.outputs
        named = {"/".join(port.key): list[Scalar | None](x) for port, x in outputs}
        named |= {slot.path: [*map(self.changes.get, slot.rows)] for slot in self._slots}
        return named | {"a branch": [*failed]}

    def compile(self, target: Target) -> Code:
        return Code(
            inputs=self._inputs,
            draws=self.tracer.draws,
            outputs=[port for port, _ in self.program.outputs],
            guards=[" ".join(guard).strip() for guard in self.tracer.guards.values()],
            read_rows=self._read_rows,
            changed_rows=list(self.changes),
            binary=compile_program(self.program, target),
        )
