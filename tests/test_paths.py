"""The blocks between a definition and a use, against a plain walk over random graphs."""

import random

import pytest
import support

from bufferize import hosts
from bufferize.ir import order
from bufferize.ir.dominance import Tree
from bufferize.ir.paths import Paths, joined


def random_region(rng, count):
    """Mostly a chain, with jumps forwards and backwards, also into the middle of cycles."""
    lines = ["func.func @main(%c: i1) {\ncf.br ^b0"]
    for k in range(count):
        reach = rng.choice([1, 1, 2, 3, 3, count // 4])
        other = min(max(k + rng.randint(-reach, reach + 1), 0), count)
        ends = [f"cf.br ^b{k + 1}", f"cf.cond_br %c, ^b{k + 1}, ^b{other}"]
        ends.append(f"cf.cond_br %c, ^b{other}, ^b{k + 1}")
        ends.append(f"cf.cond_br %c, ^exit{k}, ^b{k + 1}\n^exit{k}: return")
        lines.append(f"^b{k}: {rng.choice(ends)}")
    return "\n".join([*lines, f"^b{count}: return }}"])


def walked(home, block, predecessors):
    found = order.post_order([block], lambda x: () if x is home else predecessors[x])
    return set(found) - {home}


@pytest.mark.parametrize("seed", range(20))
def test_paths_hold_the_blocks_that_a_walk_finds(seed):
    rng = random.Random(seed)
    module = support.parse(random_region(rng, 60))
    tree = Tree.of(hosts.lift(module).root.body.first.regions[0])
    paths, predecessors = Paths(tree), order.predecessors(tree.blocks)
    for home in tree.blocks:
        below = [block for block in tree.blocks if tree.dominates(home, block)]
        covered, found, expected = set(), set(), set()
        for block in rng.choices(below, k=3):
            for start, stop in joined(paths.down_to(home, block, covered)):
                found.update(tree.blocks[start:stop])
            expected |= walked(home, block, predecessors)
            assert found == expected
