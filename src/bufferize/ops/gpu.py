"""`gpu` and `nvgpu`: launches, and transfers that run beside the thread that issues them."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.ir.attributes import mnemonic_of
from bufferize.ir.builder import Builder
from bufferize.ir.forms import Mnemonic
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Attribute, Scalar, is_reference
from bufferize.ops.asynchrony import Launch, Start, Wait
from bufferize.ops.memref import ACCESS, LOAD, Cell, Free
from bufferize.ops.model import Event, OpModel, Tag

_TOKEN = Scalar("!gpu.async.token")
_LOCAL_SPACES = [Mnemonic("gpu", "address_space", name) for name in ("workgroup", "private")]


def is_kernel_memory(space: Attribute | None) -> bool:
    """Whether the memory space exists only inside a block or a thread of a kernel."""
    return mnemonic_of(space) in _LOCAL_SPACES


def _tokens(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.type == _TOKEN]


class Streamed(Launch):
    """With `async` it returns a token. Without, it waits for the tokens that it is given."""

    def starts(self, op: Op) -> Sequence[Event]:
        return _tokens(op.results)

    def awaits(self, op: Op) -> Sequence[Event]:
        return () if _tokens(op.results) else _tokens(op.operands)

    def derives(self, op: Op) -> Sequence[Value]:
        return [result for result in op.results if is_reference(result.type)]

    def wait(self, op: Op, builder: Builder) -> bool:
        # The lowering of a wait destroys the stream, so a token that is handed on needs a new one.
        [token] = _tokens(op.results)
        uses = list(token.uses)
        if any(user is not builder.before for user, _ in uses):
            return False
        builder.op("gpu.wait", [token])
        for user, position in uses:
            user.set_operand(position, builder.value("gpu.wait", (), _TOKEN))
        return True


class StreamedFree(Streamed, Free):
    pass


class CopyWait(Wait):
    def awaits(self, op: Op) -> Sequence[Event]:
        """With `numGroups` above 0, the latest groups of copies may go on."""
        pending = op.attr("numGroups")
        return () if pending and pending.value else op.operands


class TensorLoad(Start):
    def starts(self, op: Op) -> Sequence[Event]:
        return [Tag(op.operands[1], None)]


class BarrierWait(Wait):
    def awaits(self, op: Op) -> Sequence[Event]:
        return [Tag(op.operands[0], None)]


_STREAMED = (
    *("alloc", "launch", "launch_func", "memcpy", "memset", "wait"),
    *("create_dn_tensor", "create_coo", "create_coo_aos", "create_csr", "create_csc"),
    *("create_bsr", "create_2to4_spmat", "destroy_dn_tensor", "destroy_sp_mat"),
    *("spmv", "spmm", "sddmm", "spmv_buffer_size", "spmm_buffer_size", "sddmm_buffer_size"),
)
_IN_A_KERNEL = (
    *("gpu.subgroup_mma_store_matrix", "nvgpu.warpgroup.mma.store"),
    *("nvgpu.tma.create.descriptor", "nvgpu.tma.prefetch.descriptor"),
    *("nvgpu.mbarrier.init", "nvgpu.mbarrier.arrive.expect_tx"),
)

MODELS: dict[str, OpModel] = {
    **{f"gpu.{name}": Streamed() for name in _STREAMED},
    "gpu.dealloc": StreamedFree(),
    "nvgpu.device_async_copy": Start(),
    "nvgpu.device_async_create_group": Start(),
    "nvgpu.device_async_wait": CopyWait(),
    "nvgpu.mbarrier.create": Cell(),
    "nvgpu.tma.async.load": TensorLoad(),
    "nvgpu.tma.async.store": Start(on="nvgpu.tma.async.store"),
    "nvgpu.mbarrier.try_wait.parity": BarrierWait(),
    "nvgpu.mbarrier.test.wait": BarrierWait(),
    **dict.fromkeys(("gpu.subgroup_mma_load_matrix", "nvgpu.ldmatrix"), LOAD),
    **dict.fromkeys(_IN_A_KERNEL, ACCESS),
}
