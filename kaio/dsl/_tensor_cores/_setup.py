"""The start-up code that initialises a kernel's mbarriers and prefetches its tensor maps."""

from kaio import ir
from kaio._types._dtypes import i32, u64
from kaio._types._signature import TENSOR_MAP_BYTES, TensorMapSpec
from kaio.dsl._core._builder import StatementList, builder
from kaio.dsl._core._value import Value, compute
from kaio.dsl._intrinsics._collectives import only_if, thread_rank
from kaio.ir.isa import Effect

MBARRIER_BYTES = 8


class Setup:
    def __init__(self) -> None:
        #: Each array of mbarriers: its variable, its length, its arrivals and its line.
        self.mbarriers: list[tuple[str, int, int, ir.Loc | None]] = []
        #: For each pipeline, the variable of its full barriers by that of its empty ones.
        self.rings: dict[str, str] = {}
        self.fenced: set[str] = set()
        #: Other blocks use this one's mbarriers or shared memory, so all must wait for the set-up.
        self.is_cluster_wide = False
        self._maps: dict[TensorMapSpec, ir.Param] = {}
        self._array_fences: list[tuple[frozenset[str], StatementList]] = []

    def fence_array(self, roots: frozenset[str]) -> None:
        """Order a copy after the ordinary stores to its array, if the kernel makes any."""
        code, fence = builder(), StatementList()
        code.body.append(fence)
        with code.writing_to(fence):
            code.emit("fence.proxy.async.global")
        self._array_fences.append((roots, fence))

    def tensor_map(self, spec: TensorMapSpec) -> Value:
        """Return the address of a parameter that the launch fills."""
        code = builder()

        def declare() -> Value:
            name = code.name(f"{spec.path.replace(']', '')}_map")
            self._maps[spec] = ir.Param(name, "b8", TENSOR_MAP_BYTES, TENSOR_MAP_BYTES)
            address = Value(u64, ir.Reg(f"%{name}", "b64"), code.entry)
            code.emit("cvta.param.u64", address.register, ir.Symbol(name))
            return address

        return code.once(spec, declare)

    def finish(self) -> dict[TensorMapSpec, ir.Param]:
        """Emit it all, once the body is known. Return the parameters of the tensor maps."""
        code = builder()
        lines: StatementList = []
        stored = {
            root
            for instr, roots in code.accesses.values()
            if Effect.WRITES in instr.form.effect and not instr.form.opcode.startswith("cp.")
            for root in roots
        }
        for roots, fence in self._array_fences:
            if not roots & stored:
                fence.clear()
        code.computed.clear()  # the body's results come later than this
        with code.writing_to(lines, code.entry):
            with only_if(thread_rank() == 0):
                for spec in self._maps:
                    code.emit("prefetch.tensormap", ir.Addr(self.tensor_map(spec).register))
                self._initialise_mbarriers()
            if self.is_cluster_wide:
                code.emit("barrier.cluster.arrive.relaxed")
                code.emit("barrier.cluster.wait")
            elif self.mbarriers:
                code.emit("bar.sync", ir.Imm(0))
        code.body.insert(0, lines)
        return self._maps

    def _initialise_mbarriers(self) -> None:
        code = builder()
        for variable, count, arrivals, loc in self.mbarriers:
            with code.located_at(loc):
                base = compute(i32, "mov.u32", ir.Symbol(variable)).register
                for at in range(count):
                    place = ir.Addr(base, MBARRIER_BYTES * at)
                    code.emit("mbarrier.init.shared.b64", place, ir.Imm(arrivals))
        if self.mbarriers and code.target.sm >= 90:
            code.emit("fence.mbarrier_init.release.cluster")


def setup() -> Setup:
    """Return the set-up of the kernel being traced."""
    code = builder()
    code.setup = found = code.once(Setup, Setup)
    return found
