"""Random control-flow graphs: diamonds, switches, loops, irreducible ones and dead blocks.

Every block has a way forward. It goes back only while a counter of visits is low, so all end.
"""

from generator.builder import evaluate, family
from generator.handles import settle
from generator.regions import increment, some_types, yields
from generator.values import INDEX, Type, commas, declared, typed

_VISITS = 6


def _edges(b, count):
    """The successors of each block, with a backward one first. Exits have none."""
    forward = [[] for _ in range(count)]
    for target in range(1, count):
        forward[b.rng.randrange(max(target - 2, 0), target)].append(target)
    for source, targets in enumerate(forward[:-1]):
        while len(targets) < 3 and b.chance(0.35 if targets else 0.75):
            targets.append(b.rng.randrange(source + 1, count))
        if source and len(targets) == 1 and b.chance(0.6):
            targets.insert(0, b.rng.randint(1, source))
    return forward


def _immediate_dominators(edges):
    everything = set(range(len(edges)))
    dominators = [{0}] + [everything] * (len(edges) - 1)
    for _ in edges:
        for block in range(1, len(edges)):
            above = [dominators[source] for source, targets in enumerate(edges) if block in targets]
            dominators[block] = set.intersection(*above) | {block}
    return [max(found - {block}, default=None) for block, found in enumerate(dominators)]


class _Graph:
    def __init__(self, entry, types, terminator):
        self.types, self.terminator = types, terminator
        self.edges = _edges(entry, entry.rng.choice([2, 3, 3, 4, 4, 5, 5, 9]))
        self.label = f"^b{next(entry.module.names)}_"
        entry.statements(2)
        usual = some_types(entry)
        self.signatures = [entry.rng.choice([usual, usual, types, []]) for _ in self.edges]
        self.builders, self.exits, self.texts = [], [], []
        for index, dominator in enumerate(_immediate_dominators(self.edges)):
            self._add(index, self._block(self.builders[dominator], index) if index else entry)
        if entry.chance(0.2):
            self.edges.append([entry.rng.randrange(1, len(self.edges))])
            self.signatures.append(usual)
            self._add(len(self.builders), self._block(entry, len(self.builders)), dead=True)

    def _block(self, dominator, index):
        b = dominator.nested(INDEX, *self.signatures[index])
        b.nesting = self.builders[0].nesting + 1
        return b

    def _add(self, index, b, dead=False):
        b.statements(2)
        targets = self.edges[index]
        if targets:
            visits = increment(b, b.block.arguments[0]) if index else b.constant_index(0)
            own = b.block.arguments[1:] if index else ()
            passed = [[visits, *yields(b, self.signatures[target], own)] for target in targets]
            settle(b, set.intersection(*map(set, passed)))
            jumps = [
                f"{self.label}{target}({typed(each)})" for target, each in zip(targets, passed)
            ]
            end, choose = _branch(b, jumps, visits if targets[0] <= index and not dead else None)
        else:
            passed, choose = [yields(b, self.types)], lambda _: 0
            settle(b, passed[0])
            end = f"{self.terminator} {typed(passed[0])}"
        head = f"{self.label}{index}({declared(b.block.arguments)}):\n" if index else ""
        self.texts.append(f"{head}{b.block}\n{end}")
        self.builders.append(b)
        self.exits.append((passed, choose))

    def run(self, env, *values):
        index = 0
        while True:
            self.builders[index].block.run(env, *values)
            passed, choose = self.exits[index]
            way = choose(env)
            values = evaluate(env, passed[way])
            if not self.edges[index]:
                return values
            index = self.edges[index][way]


def _branch(b, jumps, visits):
    """A terminator, and a function that says which way it goes. `visits` limits the first."""
    if len(jumps) == 1:
        return f"cf.br {jumps[0]}", lambda _: 0
    if visits or (len(jumps) == 2 and b.chance(0.8)):
        flag = b.compare("ult", visits, b.index_below(_VISITS)) if visits else b.condition()
        return f"cf.cond_br {flag}, {commas(jumps)}", lambda env: int(not env[flag])
    index = b.index_below(len(jumps))
    case = b.op(f"arith.index_cast {index} : index to i8", Type("i8"), int, index)
    cases = commas(f"{number or 'default'}: {jump}" for number, jump in enumerate(jumps))
    return f"cf.switch {case} : i8, [{cases}]", lambda env: env[case]


def graph(entry, types, terminator):
    """Grow a graph from the block `entry`. Returns its text, and the function that runs it."""
    built = _Graph(entry, types, terminator)
    return "{\n" + "\n".join(built.texts) + "\n}", built.run


@family(2, nests=True)
def graph_region(b):
    types = some_types(b)
    entry = b.nested()
    entry.relays = b.relays
    region, run = graph(entry, types, "scf.yield")
    b.emit(f"scf.execute_region -> ({commas(types)}) {region}", types, run)
