"""What each op does with memory: the checker's own reading of upstream's dialects."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from bufferize.check.static import offsets
from bufferize.ir.graph import Op
from bufferize.ir.types import MemRef


class Role(Enum):
    UNKNOWN = auto()
    ACCESS = auto()
    """Reads or writes its buffers, and keeps none. Its regions run any number of times."""
    INSPECT = auto()
    """Looks at a descriptor, not at the memory."""
    ARITHMETIC = auto()
    """Computes flags, or addresses from addresses."""
    VIEW = auto()
    """Its results that can point anywhere point where its first operand does."""
    SHIFT = auto()
    """A view from some byte on. In an arena, that is a new buffer."""
    ADDRESS = auto()
    DERIVE = auto()
    """Its results point somewhere into what its operands point into."""
    ALLOCATE = auto()
    ALLOCATE_ON_STACK = auto()
    GLOBAL = auto()
    FREE = auto()
    FREE_UNLESS_RETAINED = auto()
    REALLOCATE = auto()
    LOAD = auto()
    STORE = auto()
    START = auto()
    """Begins work on its buffers, and on those that its regions use."""
    LAUNCH = auto()
    """Runs its regions in parallel. It is a START if it returns a token."""
    WAIT = auto()
    JOIN_GROUP = auto()
    """Waiting for its second operand then waits for the first too."""
    TASK_SCOPE = auto()
    """Runs its region, and waits for what that has started."""
    BRANCH = auto()
    """Runs one of its regions, whose terminator gives the results."""
    STACK_SCOPE = auto()
    LOOP = auto()
    WHILE = auto()
    PARALLEL = auto()
    JUMP = auto()
    UNREACHABLE = auto()
    FUNCTION = auto()
    CALL = auto()


class Meaning(NamedTuple):
    role: Role
    on: int | Callable[[Op], int] | str | None = None
    """What ties a START to its WAIT: tokens, the operand at this position, or a named queue."""
    trips: Callable[[Op], int | None] = lambda op: None
    """How often a LOOP runs, where that is a constant."""


def _dma_tag(op: Op) -> int:
    return max(k for k, value in enumerate(op.operands) if type(value.type) is MemRef)


_OMP_TASKS = "omp.task"

_NAMES = {
    Role.ACCESS: """llvm.intr.memcpy llvm.intr.memmove llvm.intr.memset nvgpu.ldmatrix
        nvgpu.mbarrier.init nvgpu.mbarrier.arrive nvgpu.mbarrier.arrive.expect_tx
        nvgpu.tma.prefetch.descriptor nvgpu.warpgroup.mma nvgpu.warpgroup.mma.store omp.terminator
        omp.yield omp.simd omp.distribute omp.section gpu.terminator gpu.printf
        gpu.subgroup_mma_load_matrix gpu.subgroup_mma_store_matrix
        gpu.host_register gpu.host_unregister""",
    Role.INSPECT: """memref.dim memref.rank tensor.dim llvm.icmp ptr.ptr_diff ptr.get_metadata
        async.runtime.add_ref async.runtime.drop_ref async.runtime.set_available""",
    Role.VIEW: """memref.assume_alignment memref.cast memref.collapse_shape memref.expand_shape
        memref.extract_strided_metadata memref.memory_space_cast memref.reinterpret_cast
        memref.reshape memref.subview memref.transpose vector.type_cast bufferization.to_tensor
        bufferization.to_buffer""",
    Role.SHIFT: "memref.view",
    Role.ADDRESS: "memref.extract_aligned_pointer_as_index",
    Role.DERIVE: """builtin.unrealized_conversion_cast llvm.inttoptr llvm.ptrtoint llvm.bitcast
        llvm.addrspacecast llvm.getelementptr llvm.extractvalue llvm.insertvalue
        ptr.to_ptr ptr.from_ptr ptr.ptr_add affine.apply
        nvgpu.tma.create.descriptor nvgpu.warpgroup.generate.descriptor""",
    Role.ARITHMETIC: """llvm.select llvm.add llvm.sub llvm.mul llvm.and llvm.or llvm.xor llvm.shl
        llvm.lshr llvm.urem llvm.srem llvm.zext llvm.sext llvm.trunc""",
    Role.ALLOCATE: "memref.alloc bufferization.clone gpu.alloc",
    Role.ALLOCATE_ON_STACK: "memref.alloca llvm.alloca",
    Role.GLOBAL: "memref.get_global gpu.dynamic_shared_memory",
    Role.FREE: "memref.dealloc gpu.dealloc",
    Role.FREE_UNLESS_RETAINED: "bufferization.dealloc",
    Role.REALLOCATE: "memref.realloc",
    Role.LOAD: "memref.load affine.load llvm.load ptr.load",
    Role.STORE: "memref.store affine.store llvm.store ptr.store",
    Role.START: """async.execute async.create_group async.runtime.create async.runtime.create_group
        nvgpu.device_async_copy nvgpu.device_async_create_group nvgpu.mbarrier.create""",
    Role.LAUNCH: """gpu.launch gpu.launch_func gpu.memcpy gpu.memset gpu.wait omp.loop_nest""",
    Role.WAIT: "async.await async.await_all async.runtime.await nvgpu.device_async_wait",
    Role.JOIN_GROUP: "async.add_to_group async.runtime.add_to_group",
    Role.BRANCH: """scf.if scf.index_switch scf.execute_region affine.if shape.assuming omp.critical
        omp.masked omp.master""",
    Role.STACK_SCOPE: "memref.alloca_scope",
    Role.WHILE: "scf.while",
    Role.PARALLEL: "scf.forall scf.parallel affine.parallel",
    Role.JUMP: "cf.br cf.cond_br cf.switch llvm.br llvm.cond_br llvm.switch",
    Role.UNREACHABLE: "llvm.unreachable ub.unreachable",
    Role.FUNCTION: "func.func gpu.func llvm.func async.func",
    Role.CALL: "func.call func.call_indirect llvm.call",
}
_UPSTREAM = {
    **{name: Meaning(role) for role, names in _NAMES.items() for name in names.split()},
    "scf.for": Meaning(Role.LOOP, trips=offsets.scf_trips),
    "affine.for": Meaning(Role.LOOP, trips=offsets.affine_trips),
    "memref.dma_start": Meaning(Role.START, _dma_tag),
    "memref.dma_wait": Meaning(Role.WAIT, 0),
    "affine.dma_start": Meaning(Role.START, _dma_tag),
    "affine.dma_wait": Meaning(Role.WAIT, 0),
    "nvgpu.tma.async.load": Meaning(Role.START, 1),
    "nvgpu.mbarrier.try_wait.parity": Meaning(Role.WAIT, 0),
    "nvgpu.mbarrier.test.wait": Meaning(Role.WAIT, 0),
    "nvgpu.tma.async.store": Meaning(Role.START, "bulk stores"),
    "omp.task": Meaning(Role.START, _OMP_TASKS),
    "omp.taskwait": Meaning(Role.WAIT, _OMP_TASKS),
    "omp.barrier": Meaning(Role.WAIT, _OMP_TASKS),
    **dict.fromkeys(
        ("omp.taskgroup", "omp.parallel", "omp.teams", "omp.single", "omp.wsloop", "omp.sections"),
        Meaning(Role.TASK_SCOPE, _OMP_TASKS),
    ),
}
_ACCESSING = """affine amx arm_sme arm_sve bufferization cf complex func linalg math memref
    ml_program scf tensor tm_tensor ub vector x86vector"""
_BY_DIALECT = {
    **dict.fromkeys(_ACCESSING.split(), Role.ACCESS),
    **dict.fromkeys(("arith", "index"), Role.ARITHMETIC),
}
"""The role of a dialect's other ops."""


class Meanings:
    def __init__(self, declared: Mapping[str, Meaning], written: Sequence[Op]) -> None:
        self._by_name = {**declared, **_UPSTREAM}
        self._has_original = bool(written)
        roles = (Role.SHIFT, Role.FREE, Role.FREE_UNLESS_RETAINED, Role.REALLOCATE)
        self._written = {(op.name, op.location) for op in written if self.of(op).role in roles}

    def of(self, op: Op) -> Meaning:
        meaning = self._by_name.get(op.name)
        if meaning is None:
            role = _BY_DIALECT.get(op.name.partition(".")[0], Role.UNKNOWN)
            meaning = self._by_name[op.name] = Meaning(role)
        return meaning

    def is_written(self, op: Op) -> bool:
        """Whether this view or free was in the program before it was bufferized."""
        return bool(self._written) and (op.name, op.location) in self._written

    def is_added(self, op: Op) -> bool:
        """Whether it is known not to have been there."""
        return self._has_original and not self.is_written(op)
