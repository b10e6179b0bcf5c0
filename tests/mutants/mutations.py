"""The kinds of fault. Each is one by construction, on every path that reaches its place.

A kind yields its sites in a module, each as a function that makes the change. No checker has a say.
"""

from functools import partial

from mlir import ir

from bufferize.hosts.mlir.tree import copy_module, walk

_READS = {"memref.load", "memref.copy", "vector.transfer_read", "vector.load"}
_WRITES = {"memref.store": 1, "memref.copy": 1, "vector.transfer_write": 1}


def _constant(value):
    op = value.owner
    if isinstance(op, ir.Block) or op.name != "arith.constant":
        return None
    return op.attributes["value"].value


def _is_empty_loop(op):
    if op.name == "scf.forall":
        return 0 in op.attributes["staticUpperBound"]
    if op.name == "affine.for":
        return str(op.attributes["upperBoundMap"]).endswith("-> (0)>")
    low, high = map(_constant, op.operands[:2])
    return high is not None and high <= (low or 0)


def _may_be_dead(op, called):
    """Whether the text shows that a fault here might never be reached."""
    while (op := op.parent).name not in ("func.func", "llvm.func", "builtin.module"):
        if op.name == "scf.if" and _constant(op.operands[0]) is not None:
            return True
        if op.name in ("scf.for", "scf.parallel", "scf.forall", "affine.for") and _is_empty_loop(
            op
        ):
            return True
    is_private = (
        "sym_visibility" in op.attributes and op.attributes["sym_visibility"].value == "private"
    )
    return is_private and op.attributes["sym_name"].value not in called


def _blocks(module):
    """The ops of each block that can be reached."""
    ops = walk(module.operation)
    called = {op.attributes["callee"].value for op in ops if "callee" in op.attributes}
    blocks = {}
    for op in ops[1:]:
        blocks.setdefault(op.block, []).append(op)
    return [ops for ops in blocks.values() if not _may_be_dead(ops[0], called)]


def _is_flagged_free(ops):
    """Whether the block is all that an ownership flag guards. It may never run."""
    names = [op.name for op in ops if op.name != "memref.extract_strided_metadata"]
    return names == ["memref.dealloc", "scf.yield"] and ops[0].parent.name == "scf.if"


def _frees(module):
    for ops in _blocks(module):
        for position, op in enumerate(ops):
            if op.name == "memref.dealloc" and not _is_flagged_free(ops):
                yield op, ops[:position]


def _is_structured(op):
    return op.name.startswith("linalg.") and len(op.regions) == 1


def _reads(op, buffer):
    if _is_structured(op):
        operands, arguments = list(op.operands)[:-1], op.regions[0].blocks[0].arguments
        return any(x == buffer and any(True for _ in k.uses) for x, k in zip(operands, arguments))
    return op.name in _READS and op.operands[0] == buffer


def _writes(op, buffer):
    if _is_structured(op):
        return op.operands[len(op.operands) - 1] == buffer
    return op.name in _WRITES and op.operands[_WRITES[op.name]] == buffer


def _has_elements(buffer):
    return isinstance(buffer.type, ir.MemRefType) and 0 not in buffer.type.shape


def free_moved_up(module):
    """Above the last op in its block that reads or writes the buffer."""
    for free, before in _frees(module):
        buffer = free.operands[0]
        uses = [op for op in before if _reads(op, buffer) or _writes(op, buffer)]
        if uses and _has_elements(buffer):
            yield partial(free.move_before, uses[-1])


def free_dropped(module):
    for free, _ in _frees(module):
        yield free.erase


def free_doubled(module):
    for free, _ in _frees(module):
        yield partial(free.clone, ir.InsertionPoint(free))


def flag_inverted(module):
    """The program then either keeps what it owns, or frees what it does not."""

    def invert(branch):
        with ir.InsertionPoint(branch):
            flag = branch.operands[0]
            true = _create("arith.constant", [], flag.type, value=ir.BoolAttr.get(True))
            branch.operands[0] = _create("arith.xori", [flag, true], flag.type)

    for ops in _blocks(module):
        if _is_flagged_free(ops) and not len(ops[0].parent.regions[1].blocks):
            yield partial(invert, ops[0].parent)


def offset_shifted(module):
    """Onto a buffer that is written before the shifted one is, and read after that.

    The new offset is aligned and within the arena, so the overlap is the only fault.
    """

    def shift(view, onto):
        view.operands[1] = onto.operands[1]

    for ops in _blocks(module):
        views = [op for op in ops if op.name == "memref.view" and _size(op)]
        place = {op: position for position, op in enumerate(ops)}
        lives = {view: _first_write_and_last_read(view.results[0], place) for view in views}
        for position, view in enumerate(views):
            written = lives[view][0]
            for onto in views[:position] if written else ():
                first, last = lives[onto]
                if first and first < place[view] and written < last and _fits(view, onto):
                    yield partial(shift, view, onto)
                    break


def _first_write_and_last_read(buffer, place):
    users = [op for use in buffer.uses if (op := use.owner.operation) in place]
    return (
        min((place[op] for op in users if _writes(op, buffer)), default=0),
        max((place[op] for op in users if _reads(op, buffer)), default=0),
    )


def _size(view):
    """In bytes. 0 unless it is a static buffer of plain numbers."""
    type_ = view.results[0].type
    size = (getattr(type_.element_type, "width", 0) + 7) // 8 if type_.has_static_shape else 0
    for extent in type_.shape:
        size *= extent
    return size


def _fits(view, onto):
    arena, offset = view.operands[0], _constant(onto.operands[1])
    if arena != onto.operands[0] or offset is None or not isinstance(arena.owner, ir.Block):
        return False
    is_aligned = offset % ((view.results[0].type.element_type.width + 7) // 8) == 0
    return is_aligned and offset + _size(view) <= arena.type.shape[0]


def _create(name, operands, type_, **attributes):
    return ir.Operation.create(name, [type_], operands, attributes).result


KINDS = (free_moved_up, free_dropped, free_doubled, flag_inverted, offset_shifted)


def mutants(module, kind, random, count):
    """Copies of the module with one fault each, at up to `count` random sites."""
    sites = sum(1 for _ in kind(module))
    for site in random.sample(range(sites), min(count, sites)):
        mutant = copy_module(module)
        with mutant.context, ir.Location.unknown():
            list(kind(mutant))[site]()
        mutant.operation.verify()
        yield mutant
