"""From one traced call to a kernel: what it reads, what it changes and what it gives."""

from collections.abc import Iterable

from torch import Tensor

from marltui.learner.envs.compiled.kernel import Code, Port
from marltui.learner.envs.compiled.llvm import Program, Target, compile_program
from marltui.learner.envs.compiled.obstacle import ObstacleError
from marltui.learner.envs.compiled.scalars import Scalar, constant, given, in_order, where
from marltui.learner.envs.compiled.survey import Slot, Survey
from marltui.learner.envs.compiled.tracer import Tracer
from marltui.learner.envs.compiled.variant import Flat


class TracedCall:
    def __init__(self, before: Survey, slots: list[Slot], inputs: Flat) -> None:
        """Make the call while `tracer` listens."""
        self.tracer, self._slots = Tracer(), slots
        self._originals = self._tensors(before)
        self._rows = self.tracer.take_state(before, slots)
        self._copies = self._tensors(before)
        self._inputs = [Port.of(tensor, key=key) for key, tensor in inputs.items()]
        for number, tensor in enumerate(inputs.values()):
            self.tracer.take(tensor, f"input{number}")

    def compile(self, outputs: Flat, after: Survey, target: Target) -> Code:
        program, changed = self.program(outputs, after)
        results = [*program.changes, *(x for _, scalars in program.outputs for x in scalars)]
        read = _rows_read_by(results)
        self._check_aliases(unread=set(changed) - read)
        binary, n_scratch_rows = compile_program(program, target)
        return Code(
            inputs=self._inputs,
            draws=self.tracer.draws,
            outputs=[port for port, _ in program.outputs],
            guards=[guard.place for guard in self.tracer.guards],
            read_rows=read,
            changed_rows=changed,
            n_scratch_rows=n_scratch_rows,
            binary=binary,
        )

    def program(self, outputs: Flat, after: Survey) -> tuple[Program, list[int]]:
        """Also returns the rows of the state that it changes."""
        tracer, changes = self.tracer, dict[int, Scalar]()
        for slot, tensor, rows in zip(self._slots, self._tensors(after), self._rows, strict=True):
            for row, scalar in zip(
                rows, tracer.results(tensor, slot.key[0], slot.axis), strict=True
            ):
                if scalar is not given("state", row, scalar.kind):
                    changes[row] = scalar
        failed = constant(0, "double")
        for number, guard in enumerate(tracer.guards, 1):
            failed = where(guard.holds, failed, number)
        results = [(Port.of(x, key=k), tracer.results(x, "/".join(k))) for k, x in outputs.items()]
        program = Program(
            n_state_rows=sum(map(len, self._rows)),
            inputs={f"input{n}": port for n, port in enumerate(self._inputs)}
            | {f"draw{n}": port for n, port in enumerate(tracer.draws)},
            outputs=[*results, (Port(key=("failed",), shape=[], dtype="int32"), [failed])],
            changes=list(changes.values()),
        )
        return program, list(changes)

    def _check_aliases(self, unread: set[int]) -> None:
        """Each name was traced as a tensor of its own. That is wrong if one changes in place."""
        for one, copy in enumerate(self._copies):
            if (place := self.tracer.changed_in_place.get(_address(copy))) is None:
                continue
            for other, original in enumerate(self._originals):
                is_alias = other != one and _address(original) == _address(self._originals[one])
                if is_alias and not unread.issuperset(self._rows[other]):
                    names = " and ".join(self._slots[n].key[0] for n in (one, other))
                    raise ObstacleError(f"{names} are one tensor, which it changes in place", place)

    def _tensors(self, survey: Survey) -> list[Tensor]:
        return [survey.tensors[slot.key[0]].tensor for slot in self._slots]


def _rows_read_by(results: Iterable[Scalar]) -> set[int]:
    inputs = (x.detail for x in in_order(results) if x.operation == "given")
    return {row for source, row in inputs if source == "state"}


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
