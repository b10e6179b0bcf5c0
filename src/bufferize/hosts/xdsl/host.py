"""Lift and write-back for one xDSL op."""

from __future__ import annotations

from xdsl.ir import Operation

from bufferize.hosts.lifting import OUR_FAULT, Lifted
from bufferize.hosts.xdsl.codec import Codec
from bufferize.hosts.xdsl.write import Writer


class XdslHost(Lifted):
    codec: Codec

    def __init__(self, operation: Operation) -> None:
        super().__init__(Codec(), operation)

    def write_back(self, verify_result: bool, disposable: bool) -> None:
        writer, root = Writer(self, self.codec), self.root.origin
        # The writer itself deals with xDSL's own classes, which reject some valid ops.
        doubtful = writer.ops_of_the_users_classes() if verify_result else []
        before = root.clone() if doubtful and not disposable else None
        writer.write()
        for op in doubtful:
            try:
                op.handle.verify_()
            except Exception as failure:  # A verifier that expects tensors fails in any way.
                reason = " ".join(str(failure).split())
                error = op.error(f"'{op.name}' does not verify: {reason}; {OUR_FAULT}")
                if before is not None:
                    _restore(root, before)
                raise error from None


def _restore(root: Operation, before: Operation) -> None:
    root.attributes, root.properties = before.attributes, before.properties
    for region, old in zip(root.regions, before.regions):
        for block in list(region.blocks):
            region.detach_block(block).drop_all_references()
        old.move_blocks(region)
