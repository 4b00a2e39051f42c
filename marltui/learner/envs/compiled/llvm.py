"""From a graph of scalars to machine code, through LLVM.

The same functions serve both kinds of device. On a CPU each instruction works on a block of envs,
and on a GPU each thread has one env. A condition over all envs divides a kernel into stages: every
env gets through one stage, and may raise the condition's flag, before any env begins the next.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from marltui.learner.envs.compiled.elementary import DEFINITIONS
from marltui.learner.envs.compiled.kernel import ENTRY, LANES, Binary, Port
from marltui.learner.envs.compiled.scalars import Kind, Scalar, given, in_order
from marltui.learner.machine_code import ATTRIBUTES, Target, compiled

# LLVM's time grows faster than a function's length, so a long step is cut into parts.
LONGEST_PART = 400
_ROW_BYTES = 8 * LANES
_INTRINSICS = ("fma", "sqrt", "fabs", "floor", "trunc", "rint")
# For each type of tensor: its own, and how to get from that to a double and back.
_STORED = {
    "float32": ("float", "fpext", "fptrunc"),
    "float64": ("double", "bitcast", "bitcast"),
    "int64": ("i64", "sitofp", "fptosi"),
    "int32": ("i32", "sitofp", "fptosi"),
    "bool": ("i8", "uitofp", "fptoui"),
}
_BASES = "ptr noalias %state, ptr noalias %after, ptr noalias %scratch, ptr %flags, i64 %count"


class Program(NamedTuple):
    n_state_rows: int
    inputs: dict[str, Port]
    """Each input's key is the source that `given` names."""
    outputs: list[tuple[Port, list[Scalar]]]
    changes: list[Scalar]


def compile_program(program: Program, target: Target) -> Binary:
    writer = _Writer(program, target.is_gpu)
    source = "\n".join(writer.module())
    return Binary(
        code=compiled(source, target),
        n_scratch_rows=writer.n_scratch_rows,
        n_flags=len(writer.flags),
        n_stages=writer.n_stages,
    )


class _Writer:
    """Scratch space holds the inputs, then the outputs, then what one part leaves for another."""

    def __init__(self, program: Program, for_gpu: bool) -> None:
        self._program, self._for_gpu = program, for_gpu
        self._ports = [*program.inputs.values(), *(port for port, _ in program.outputs)]
        self._first_rows = [0, *accumulate(math.prod(port.shape) for port in self._ports)]
        self.n_scratch_rows = self._first_rows[-1]
        self._lines: list[str] = []
        self._names: dict[Scalar, str] = {}
        self._left_at: dict[Scalar, int] = {}
        self._results = [*program.changes, *(x for _, scalars in program.outputs for x in scalars)]
        self._stage_of: dict[Scalar, int] = {}
        """The first stage in which each scalar can be known."""
        for x in in_order(self._results):
            before = max(map(self._stage_of.__getitem__, x.operands), default=0)
            self._stage_of[x] = before + (x.operation == "any")
        conditions = (x for x in self._stage_of if x.operation == "any")
        self.flags = {x: number for number, x in enumerate(conditions)}
        self.n_stages = 1 + max(self._stage_of.values())

    def module(self) -> Iterator[str]:
        for name, definition in DEFINITIONS.items():
            self._lines, self._names = [], {(x := given("argument", 0, "double")): "%x"}
            for scalar in in_order([result := definition(x)]):
                self._name_of(scalar, compute=True)
            double = self._type("double")
            yield f"define internal {double} @{name}.own({double} %x) #0 {{"
            yield from (*self._lines, f"ret {double} {self._names[result]}", "}")
        calls: list[list[str]] = [[] for _ in range(self.n_stages)]
        for number, (stage, lines) in enumerate(self._parts()):
            yield from (f"define internal void @part{number}({_BASES}) #0 {{", *lines, "ret void }")
            calls[stage].append(f"call void @part{number}({_BASES})")
        for dtype in _STORED:
            yield from (_copier(dtype, taking) for taking in (True, False))
        yield self._entry(calls)
        yield ATTRIBUTES

    def _parts(self) -> Iterator[tuple[int, list[str]]]:
        """Yields each part's stage and lines."""
        program, stores = self._program, defaultdict[Scalar, list[tuple[str, int]]](list)
        for row, scalar in enumerate(program.changes):
            stores[scalar].append(("after", row))
        results = [scalar for _, scalars in program.outputs for scalar in scalars]
        for row, scalar in enumerate(results, self._first_rows[len(program.inputs)]):
            stores[scalar].append(("scratch", row))
        raises = {x.operands[0]: number for x, number in self.flags.items()}
        parts = [
            (stage, scalars[start : start + LONGEST_PART])
            for stage, each in enumerate(self._stages())
            for scalars in [[x for x in each if x.operands or x in stores or x in raises]]
            for start in range(0, len(scalars), LONGEST_PART)
        ]
        last_use = {
            x: n for n, (_, part) in enumerate(parts) for user in part for x in user.operands
        }
        free: list[int] = []
        for number, (stage, part) in enumerate(parts):
            self._lines, self._names = [], {}
            for scalar in part:
                name = self._name_of(scalar, compute=True)
                if scalar in raises:
                    self._raise_flag(raises[scalar], name)
                for base, row in stores.get(scalar, ()):
                    self._store(self._cast(name, scalar.kind, "double"), "double", base, row)
                if scalar.operands and last_use.get(scalar, 0) > number:
                    if not free:
                        free.append(self.n_scratch_rows)
                        self.n_scratch_rows += 1
                    self._left_at[scalar] = free.pop()
                    self._store(name, scalar.kind, "scratch", self._left_at[scalar])
            free += [self._left_at.pop(x) for x in list(self._left_at) if last_use[x] == number]
            yield stage, self._lines

    def _stages(self) -> Iterator[list[Scalar]]:
        """A stage works out only what the next one's flags need, so that little is left over."""
        done: set[Scalar] = set()
        for stage in range(1, self.n_stages + 1):
            wanted = [x.operands[0] for x in self.flags if self._stage_of[x] == stage]
            yield (scalars := in_order(wanted or self._results, done))
            done.update(scalars)

    def _raise_flag(self, number: int, condition: str) -> None:
        """To avoid a branch, a spare flag is raised if no env meets the condition."""
        if not self._for_gpu:  # the last block has lanes that stand for no env
            lanes = ", ".join(f"i64 {lane}" for lane in range(LANES))
            exist = self._emit(f"icmp ult {self._type('i64')} <{lanes}>, {self._splat('%count')}")
            met = self._emit(f"and {self._type('i1')} {condition}, {exist}")
            condition = self._emit(f"call i1 @llvm.vector.reduce.or({self._type('i1')} {met})")
        place = self._emit(f"select i1 {condition}, i64 {number}, i64 {len(self.flags)}")
        address = self._emit(f"getelementptr i64, ptr %flags, i64 {place}")
        self._lines.append(f"store i64 1, ptr {address}")

    def _read_flag(self, number: int) -> str:
        address = self._emit(f"getelementptr i64, ptr %flags, i64 {number}")
        flag = self._splat(self._emit(f"load i64, ptr {address}"))
        return self._emit(f"icmp ne {self._type('i64')} {flag}, zeroinitializer")

    def _splat(self, integer: str) -> str:
        if self._for_gpu:
            return integer
        vector = self._type("i64")
        first = self._emit(f"insertelement {vector} poison, i64 {integer}, i64 0")
        everywhere = f"{self._type('i32')} zeroinitializer"
        return self._emit(f"shufflevector {vector} {first}, {vector} poison, {everywhere}")

    def _name_of(self, scalar: Scalar, compute: bool = False) -> str:
        if scalar.operation == "constant":
            return self._literal(scalar.detail, scalar.kind)
        if scalar not in self._names:
            if scalar.operation == "given":
                self._names[scalar] = self._cast(self._input(*scalar.detail), "double", scalar.kind)
            elif compute:
                self._names[scalar] = self._compute(scalar)
            else:
                self._names[scalar] = self._load(scalar.kind, "scratch", self._left_at[scalar])
        return self._names[scalar]

    def _input(self, source: str, row: int) -> str:
        if source == "state":
            return self._load("double", "state", row)
        first = self._first_rows[list(self._program.inputs).index(source)]
        return self._load("double", "scratch", first + row)

    def _compute(self, scalar: Scalar) -> str:
        operation, own = scalar.operation, self._type(scalar.kind)
        if operation == "any":
            return self._read_flag(self.flags[scalar])
        names = [self._name_of(x) for x in scalar.operands]
        typed = [f"{self._type(x.kind)} {n}" for x, n in zip(scalar.operands, names, strict=True)]
        bits, magic = self._type("i64"), 2.0**52  # added to it, an integer is in the lowest bits
        if operation == "cast":
            return self._cast(names[0], scalar.operands[0].kind, scalar.kind)
        if operation == "select":
            return self._emit(f"select {', '.join(typed)}")
        if operation in DEFINITIONS:
            return self._emit(f"call {own} @{operation}.own({typed[0]})")
        if operation in _INTRINSICS:
            return self._emit(f"call {own} @llvm.{operation}({', '.join(typed)})")
        if operation == "two_to":
            biased = self._emit(f"fadd {typed[0]}, {self._literal(magic + 1023, 'double')}")
            biased = self._emit(f"bitcast {own} {biased} to {bits}")
            shifted = self._emit(f"shl {bits} {biased}, {self._literal(52, 'i64')}")
            return self._emit(f"bitcast {bits} {shifted} to {own}")
        if operation == "exponent":
            number = self._emit(f"bitcast {typed[0]} to {bits}")
            biased = self._emit(f"lshr {bits} {number}, {self._literal(52, 'i64')}")
            biased = self._emit(f"sitofp {bits} {biased} to {own}")
            return self._emit(f"fsub {own} {biased}, {self._literal(1023, 'double')}")
        return self._emit(f"{operation} {', '.join([typed[0], *names[1:]])}")

    def _cast(self, name: str, source: Kind, kind: Kind) -> str:
        if source == kind:
            return name
        if kind == "i1":
            return self._emit(f"fcmp une {self._type(source)} {name}, zeroinitializer")
        how = {"i1": "uitofp", "float": "fpext", "double": "fptrunc"}[source]
        return self._emit(f"{how} {self._type(source)} {name} to {self._type(kind)}")

    def _load(self, kind: Kind, base: str, row: int) -> str:
        return self._emit(f"load {self._type(kind)}, ptr {self._address(base, row)}, align 8")

    def _store(self, name: str, kind: Kind, base: str, row: int) -> None:
        address = self._address(base, row)
        self._lines.append(f"store {self._type(kind)} {name}, ptr {address}, align 8")

    def _address(self, base: str, row: int) -> str:
        return self._emit(f"getelementptr i8, ptr %{base}, i64 {row * _ROW_BYTES}")

    def _emit(self, instruction: str) -> str:
        self._lines.append(f"%v{len(self._lines)} = {instruction}")
        return f"%v{len(self._lines) - 1}"

    def _type(self, kind: str) -> str:
        return kind if self._for_gpu else f"<{LANES} x {kind}>"

    def _literal(self, value: float, kind: str) -> str:
        text = str(int(value)) if kind[0] == "i" else f"0x{struct.pack('>d', value).hex()}"
        return text if self._for_gpu else f"splat ({kind} {text})"

    def _entry(self, calls: list[list[str]]) -> str:
        program, copies = self._program, []
        for number, port in enumerate(self._ports):
            verb, width = "take" if number < len(program.inputs) else "give", math.prod(port.shape)
            copies.append(
                f"call void @{verb}.{port.dtype}(ptr %port{number}, i64 {width}, i64 %env, "
                f"i64 %count, ptr %scratch, i64 {self._first_rows[number]})" * bool(width)
            )
        sizes = {"state": program.n_state_rows, "after": len(program.changes)}
        sizes["scratch"] = self.n_scratch_rows * (self._for_gpu or self.n_stages > 1)
        bases = [
            f"%{name}.block = mul i64 %block, {n_rows * LANES}\n"
            f"%{name}.lane = add i64 %{name}.block, %lane\n"
            f"%{name} = getelementptr double, ptr %{name}.all, i64 %{name}.lane"
            for name, n_rows in sizes.items()
        ]
        calls[0][:0] = copies[: len(program.inputs)]
        calls[-1] += copies[len(program.inputs) :]
        cases = " ".join(f"i64 {n}, label %stage{n}" for n in range(self.n_stages))
        stages = [x for n, own in enumerate(calls) for x in (f"stage{n}:", *own, "br label %done")]
        position = [f"%block = udiv i64 %env, {LANES}", f"%lane = urem i64 %env, {LANES}"]
        ports, n_inputs = [f"port{n}" for n in range(len(copies))], len(program.inputs)
        written = ["after.all", "scratch.all", "flags", *ports[n_inputs:]]
        pointers = ", ".join(f"ptr %{x}" for x in ["state.all", *ports[:n_inputs], *written])
        return (_THREAD if self._for_gpu else _LOOP).format(
            signature=f"@{ENTRY}(i64 %n, i64 %stage, {pointers})",
            body="\n".join(
                [*position, *bases, f"switch i64 %stage, label %done [{cases}]", *stages]
            ),
            lanes=LANES,
        )


_LOOP = """define void {signature} #0 {{
start:
  br label %envs
envs:
  %env = phi i64 [0, %start], [%next, %done]
  %left = sub i64 %n, %env
  %count = call i64 @llvm.umin(i64 %left, i64 {lanes})
  {body}
done:
  %next = add i64 %env, {lanes}
  %more = icmp ult i64 %next, %n
  br i1 %more, label %envs, label %end
end:
  ret void
}}"""
_THREAD = """define ptx_kernel void {signature} {{
  %group = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %size = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %first = mul i32 %group, %size
  %own = add i32 %first, %thread
  %env = zext i32 %own to i64
  %count = zext i1 true to i64
  %exists = icmp ult i64 %env, %n
  br i1 %exists, label %step, label %done
step:
  {body}
done:
  ret void
}}"""


def _copier(dtype: str, taking: bool) -> str:
    """Writes a function that copies between `count` envs of a tensor and the scratch space."""
    own, widen, narrow = _STORED[dtype]
    sides = [(own, "%outside"), ("double", "%inside")]
    (source, read), (kind, written) = sides if taking else sides[::-1]
    return f"""define internal void @{"take" if taking else "give"}.{dtype}(ptr noalias %tensor,
    i64 %width, i64 %env, i64 %count, ptr noalias %scratch, i64 %first) #0 {{
start:
  br label %envs
envs:
  %lane = phi i64 [0, %start], [%next_lane, %done]
  %index = add i64 %env, %lane
  %offset = mul i64 %index, %width
  %numbers = getelementptr {own}, ptr %tensor, i64 %offset
  %rows = getelementptr [{LANES} x double], ptr %scratch, i64 %first, i64 %lane
  br label %copy
copy:
  %row = phi i64 [0, %envs], [%next_row, %copy]
  %outside = getelementptr {own}, ptr %numbers, i64 %row
  %inside = getelementptr [{LANES} x double], ptr %rows, i64 %row
  %value = load {source}, ptr {read}
  %converted = {widen if taking else narrow} {source} %value to {kind}
  store {kind} %converted, ptr {written}
  %next_row = add i64 %row, 1
  %more_rows = icmp ult i64 %next_row, %width
  br i1 %more_rows, label %copy, label %done
done:
  %next_lane = add i64 %lane, 1
  %more_lanes = icmp ult i64 %next_lane, %count
  br i1 %more_lanes, label %envs, label %end
end:
  ret void
}}"""
