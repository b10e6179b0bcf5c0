"""The indexed analysis against a plain pairwise one, and the sharing of buffers in parallel loops."""

import random

import pytest
import slicing
import support
from generator.program import Program, Recipe

from bufferize import hosts
from bufferize.analysis import inplace
from bufferize.analysis.disjointness import Disjointness
from bufferize.analysis.exemptions import is_harmless
from bufferize.analysis.program import Analysis
from bufferize.analysis.ranges import Ranges
from bufferize.analysis.time_index import RangeIndex
from bufferize.analysis.visiting import visiting_order
from bufferize.cost.profile import Profile
from bufferize.ir.types import MemRef
from bufferize.ops.control import Branching, Loop
from bufferize.ops.memref import BufferView
from bufferize.ops.options import Args, Heuristic, Options
from bufferize.ops.policy import OURS
from bufferize.ops.reasons import Cause
from bufferize.ops.registry import Models
from bufferize.passes.one_shot import prepare

T = "tensor<8xf32>"


def ranges_of(decisions, read):
    """All of them, also those that the analysis leaves out because nothing is written there."""
    facts, writers = decisions.facts, decisions.memory.writers if decisions.memory else ()
    writes = any(x.writes and x is not read for x in facts.accesses[read.op]) or read.op in writers
    return list(Ranges(facts, only_contested=False).of(read, writes))


def analyses(text, **options):
    module = support.parse(text)
    root, models = hosts.lift(module).root, Models()
    options = Options(function_boundaries=True, **options)
    prepare(root, models, options)
    for decisions in Analysis(root, models, options).decisions.values():
        yield decisions, options


def all_accesses(facts):
    return [access for accesses in facts.accesses.values() for access in accesses]


def pairwise_conflicts(decisions, options):
    """Replay the decisions with plain sets. Yields each access, and whether it would conflict."""
    facts, accesses = decisions.facts, all_accesses(decisions.facts)
    protected = {}
    for read in accesses:
        if read.reads:
            protected.setdefault(read.node, []).extend(ranges_of(decisions, read))
    for held in decisions.in_flight.ranges if decisions.in_flight else ():
        protected.setdefault(held[2].node, []).append(held)
    sets = {node: {node} for node in facts.nodes.values()}

    def unite(nodes):
        union = set().union(*(sets[node] for node in nodes))
        sets.update(dict.fromkeys(union, union))

    for access in accesses:
        unite(access.targets)
    for op in facts.accesses:
        summary = facts.summary_of(op) if op.name == "func.call" else None
        for value, result in zip(op.results, summary.results if summary else ()):
            unite(
                [
                    facts.nodes[x]
                    for x in (value, *(op.results[k] for k in result.siblings))
                    if x in facts.nodes
                ]
            )
    accepted, disjointness = [], Disjointness(facts.models, facts.subsets)
    for access in visiting_order(facts, options):
        union = sets[access.node].union(*(sets[target] for target in access.targets))
        inside = [x for x in (*accepted, access) if x.node in union]
        ranges = [r for node in union for r in protected.get(node, ())] + [
            x.span for x in inside if x.span
        ]
        yield (
            access,
            any(
                r[0] <= write.point <= r[1]
                and not is_harmless(r, write, facts.policy.precise_conflicts)
                and not (facts.policy.precise_conflicts and disjointness.spares(r, write))
                for write in inside
                if write.writes
                for r in ranges
            ),
        )
        if access.reason is None or (access.use.must_be_in_place and not access.writes):
            accepted.append(access)
            unite([access.node, *access.targets])


def long_program(seed):
    """Many updates of few tensors, so that classes grow large enough to be indexed."""
    rng, names, lines = random.Random(seed), ["%t"], []
    for k in range(120):
        old = rng.choice(names[-1:] * 12 + names[-4:])
        part = f"[{rng.randrange(7)}] [2] [1]"
        lines += rng.choice(
            [
                [f"%v{k} = tensor.insert %f into {old}[%i] : {T}"],
                [
                    f"%x{k} = tensor.extract {old}[%i] : {T}",
                    f"%v{k} = tensor.cast {names[-1]} : {T} to {T}",
                ],
                [f"%v{k} = arith.select %c, {old}, {names[-1]} : {T}"],
                [
                    f"%s{k} = tensor.extract_slice {old}{part} : {T} to tensor<2xf32>",
                    f"%u{k} = tensor.insert %f into %s{k}[%i] : tensor<2xf32>",
                    f"%v{k} = tensor.insert_slice %u{k} into {names[-1]}{part} : tensor<2xf32> into {T}",
                ],
            ]
        )
        names.append(f"%v{k}")
        if seed % 2 and rng.random() < 0.5:
            lines.append(f"cf.br ^b{k}\n^b{k}:")
    body = "\n".join(lines)
    return f"func.func @main(%t: {T}, %f: f32, %i: index, %c: i1) -> {T} {{\n{body}\nreturn {names[-1]} : {T}\n}}"


PROGRAMS = [Program(Recipe.from_seed(seed)).text for seed in range(150)]


@pytest.mark.parametrize(
    "options",
    [{}, {"policy": OURS}, {"heuristic": Heuristic.TOP_DOWN}, {"fuzzer_seed": 7}],
    ids=str,
)
def test_decisions_agree_with_a_pairwise_checker(options):
    refused = 0
    for text in [*PROGRAMS, *map(long_program, range(6))]:
        for decisions, chosen in analyses(text, **options):
            for access, conflicts in pairwise_conflicts(decisions, chosen):
                cause = access.reason and access.reason.cause
                if cause in (None, Cause.CONFLICT) and not access.use.must_be_in_place:
                    assert conflicts == (cause is Cause.CONFLICT), text
                    refused += conflicts
    assert refused > 200


def test_a_search_by_zone_skips_only_harmless_pairs(monkeypatch):
    search, skipped = inplace._new_pairs, []

    def watched(access, first, second, near):
        found = list(search(access, first, second, near))
        skipped.extend(set(search(access, first, second, inplace._all_of)) - set(found))
        return iter(found)

    monkeypatch.setattr(inplace, "_new_pairs", watched)
    for seed in range(30):
        text = slicing.random_program(seed).text
        list(analyses(text, policy=OURS, args=Args.DONATE, fuzzer_seed=seed % 3))
    assert len(skipped) > 10_000
    assert all(is_harmless(protected, write, precise=True) for protected, write in skipped)


def successors(facts, op):
    """The ops that can start next, where an op with regions starts before them, and ends after."""
    model, parent = facts.models.of(op), op.parent_op
    if op.regions:
        return [(block.first) for region in op.regions for block in region[:1]] + (
            [] if isinstance(model, Branching) and all(op.regions) else after(facts, op)
        )
    return after(facts, op) if parent else []


def after(facts, op):
    if op.next is not None or op.successors:
        return [op.next] if op.next else [block.first for block in op.successors]
    parent = op.parent_op
    if parent is facts.scope:
        return []
    again = (
        [region[0].first for region in parent.regions]
        if facts.models.of(parent).region_kind(parent).repeats
        else []
    )
    return again + after(facts, parent)


def reaches(facts, starts, goal, avoided):
    seen, pending = set(), list(starts)
    while pending:
        op = pending.pop()
        if op is goal:
            return True
        if op not in seen and op is not avoided:
            seen.add(op)
            pending += successors(facts, op)
    return False


def test_ranges_hold_every_write_on_a_path_from_a_definition_to_its_read():
    checked = 0
    for text in PROGRAMS:
        for decisions, _ in analyses(text):
            facts = decisions.facts
            writes = [access for access in all_accesses(facts) if access.writes]
            for read in all_accesses(facts):
                maker = read.node.value.op
                if not read.use.reads or read.node.definition is not read.node or maker is None:
                    continue
                ranges = ranges_of(decisions, read)
                for write in writes:
                    if write.op is maker or isinstance(facts.model[write.op], Loop):
                        continue
                    if reaches(facts, after(facts, maker), write.op, maker) and reaches(
                        facts, successors(facts, write.op), read.op, maker
                    ):
                        checked += 1
                        assert any(low <= write.point <= high for low, high, *_ in ranges), text
    assert checked > 500


@pytest.mark.parametrize("slices", [1, 12])
def test_a_read_of_one_slice_does_not_speak_for_other_reads_in_later_blocks(slices):
    whole = "tensor<16xf32>"
    reads = "\n".join(
        f"%s{k} = tensor.extract_slice %a[{k}] [1] [1] : {whole} to tensor<1xf32>\n"
        f"%x{k} = tensor.extract %s{k}[%c0] : tensor<1xf32>\n"
        f"%sum{k + 1} = arith.addf %sum{k}, %x{k} : f32"
        for k in range(slices)
    )
    text = f"""
    func.func @main(%x: {whole}, %piece: tensor<2xf32>, %sum0: f32) -> (f32, f32, f32) {{
      %c0 = arith.constant 0 : index
      %last = arith.constant 15 : index
      %a = arith.addf %x, %x : {whole}
      cf.br ^write
    ^write:
      %w = tensor.insert_slice %piece into %a[14] [2] [1] : tensor<2xf32> into {whole}
      %new = tensor.extract %w[%last] : {whole}
      cf.br ^read
    ^read:
      {reads}
      %old = tensor.extract %a[%last] : {whole}
      return %new, %old, %sum{slices} : f32, f32, f32
    }}"""
    results = support.execute(text, list(range(16)), [-1, -2], 0)
    assert results == [-2, 30, 2 * sum(range(slices))]


def shared_writes(module):
    """The ops in parallel loops that write the same memory in every iteration."""
    root, models, found = hosts.lift(module).root, Models(), []
    for loop in root.walk():
        if loop.name not in ("scf.forall", "scf.parallel"):
            continue
        private = set(loop.body.args)
        for op in loop.walk():
            model, inner = models.of(op), [arg for block in op.blocks() for arg in block.args]
            is_new = op.name in ("memref.alloc", "memref.alloca", "func.call")
            if is_new or not private.isdisjoint(op.operands) or (op.regions and op.results):
                private.update(op.results)
            private.update(arg for arg in inner if type(arg.type) is MemRef)
            cannot_race = isinstance(model, BufferView) or op.name == "memref.atomic_rmw"
            if op.name.startswith(("linalg.", "memref.", "vector.")) and not cannot_race:
                indexed = (
                    op.name != "memref.copy"
                    and not op.name.startswith("linalg.")
                    and not private.isdisjoint(op.operands[2:])
                )
                written = (
                    op.operands[1:2] if op.name == "vector.transfer_write" else model.changes(op)
                )
                found += [op.name for buffer in written if buffer not in private and not indexed]
    return found


@pytest.mark.parametrize("options", [{}, {"args": "donate"}, {"arena": True}], ids=str)
def test_iterations_of_parallel_loops_write_no_shared_buffer(options):
    texts = (Program(Recipe.from_seed(seed)).text for seed in range(500))
    parallel = [text for text in texts if "scf.forall" in text or "scf.parallel" in text]
    assert len(parallel) > 30
    for text in parallel:
        assert not shared_writes(support.bufferized(text, **options)), text


def test_a_shared_buffer_would_be_seen():
    text = """
    func.func @main(%f: f32) {
      %scratch = memref.alloc() : memref<4xf32>
      scf.forall (%i) in (4) { linalg.fill ins(%f : f32) outs(%scratch : memref<4xf32>) }
      return
    }"""
    assert shared_writes(support.parse(text)) == ["linalg.fill"]


def test_the_index_of_ranges_agrees_with_a_list():
    rng, index, ranges = random.Random(0), RangeIndex(), []
    for number in range(300):
        first = rng.randrange(200)
        ranges.append((first, first + rng.choice([-1, 0, 1, 7, 90, 1 << 40]), number, 0))
        index.extend(ranges)
        point = rng.randrange(260)
        holding = [entry for entry in ranges if entry[0] <= point <= entry[1]]
        assert sorted(index.holding(point, ranges)) == sorted(holding)


@pytest.mark.parametrize("steps", [1, 63, 64, 65, 5000])
def test_a_profile_agrees_with_a_list(steps):
    rng = random.Random(steps)
    live = [rng.randrange(100) for _ in range(steps)]
    profile = Profile(list(live))
    for _ in range(200):
        first, last = sorted(rng.randrange(steps) for _ in range(2))
        assert profile.peak_within(first, last) == max(live[first : last + 1])
        size = rng.randrange(-50, 50)
        profile.add(first, last, size)
        live[first : last + 1] = [amount + size for amount in live[first : last + 1]]
        assert profile.peak == max(live)
