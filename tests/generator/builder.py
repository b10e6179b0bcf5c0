"""Append ops to a block, and choose their operands.

Each statement draws from a seed of its own, and picks operands by hashing. So leaving one
statement out changes the others as little as it can, which is what makes shrinking work.
"""

import itertools
import random
from dataclasses import dataclass, replace

import numpy as np

from generator.values import BOOL, INDEX, NUMERIC, Block, Value, commas, shaped

FAMILIES = {}
# A key of an environment, beside its values. It holds the contents of each global, by name,
MEMORY = "memory"
# and under this key the tasks that were started and not yet awaited.
RUNNING = "running"


@dataclass(frozen=True)
class Family:
    build: object
    weight: float
    nests: bool  # It has statements inside.
    effects: bool  # It must stay out of parallel loops and tasks.
    passes: object  # Draws a type that the family brings to loops, branches and calls, or is None.

    @property
    def group(self):
        return self.build.__module__.rpartition(".")[2]


def family(weight=1, nests=False, effects=False, passes=None):
    """Register a function that appends one kind of statement to a builder."""

    def register(build):
        FAMILIES[build.__name__] = Family(build, weight, nests, effects, passes)
        return build

    return register


def families_named(names):
    """The families of these names, and all those of the files of these names."""
    return {name for name, each in FAMILIES.items() if name in names or each.group in names}


class Module:
    """What all the builders of a program share. Its style is drawn once, so programs differ."""

    def __init__(self, recipe):
        self.rng = rng = random.Random(recipe.style)
        self.skipped, self.deleted, self.favoured = recipe.skipped, recipe.deleted, recipe.favoured
        self.items = []  # For each op, function or result that could be deleted, what it defines.
        self.parts = []  # The seed of each part that could be skipped.
        self.unbuilt = set()  # The seeds of statements that were over the budget.
        self.names = itertools.count()
        self.functions = []
        self.globals = {}  # The type and first contents of each, by name.
        self.single_use = {}  # The texts of functions that no later statement may call.
        self.llvm_functions = 0  # Being built. MLIR lowers `vector.mask` only in a `func.func`.
        self.families_used = set()
        self.largest_size = 0  # Of any dimension of any value.
        self.elements = rng.sample(NUMERIC, rng.choice([1, 1, 2]))
        # A sum of products of numbers up to this is exact, in any order.
        self.limit = 2**9 if "f32" in self.elements else 2**20
        self.sizes = rng.sample([1, 2, 2, 3, 4, 4, 6], 2)
        self.dynamic_rate = rng.choice([0, 0, 0.2, 0.6])
        self.death_rate = rng.choice([0.1, 0.5, 0.8, 0.95])
        self.budget = rng.choice([60, 60, 100, 100, 100, 150, 150, 400])
        share = rng.choice([0.15, 0.3, 0.6, 1])
        drawn = [name for name in sorted(FAMILIES) if rng.random() < share]
        always = {"insert", "generic", "extract_slice"}
        self.families = sorted({*drawn, *always, *recipe.favoured} - recipe.excluded)
        self.passers = [FAMILIES[name].passes for name in self.families if FAMILIES[name].passes]
        lanes = f"vector<{rng.choice(['2', '3', '8', '3x4'])}x{self.elements[0]}>"
        special = {
            "unsigned_elements": rng.choice(["ui8", "ui32"]),
            "narrow_elements": rng.choice(["i1", "i3", "i4"]),
            "vector_elements": lanes,
        }
        self.special = {name: special[name] for name in special if name in self.families}

    @property
    def is_full(self):
        """Whether to begin no further statement. The JIT's time grows with the program."""
        return len(self.items) > self.budget

    def keeps(self, *names):
        """Whether to write out the next item. Deleting one changes no other choice."""
        self.items.append(names)
        return len(self.items) - 1 not in self.deleted


class Builder:
    def __init__(self, module, parent=None, *, pure=False, nesting=0):
        self.module = module
        self.block = Block()
        self.pool = list(parent.pool) if parent else []
        self.empties = list(parent.empties) if parent else []
        self.frame = parent.frame if parent else None  # The enclosing function.
        self.pending = []  # Tokens and futures that this block must await, or hand over.
        self.relays = None  # A type that the next loop, branch or call must pass.
        self.pure = pure
        self.nesting = nesting

    # Chance

    @property
    def rng(self):
        return self.module.rng

    def chance(self, probability):
        return self.rng.random() < probability

    def part(self, build, seed=None):
        """Call `build` under a seed of its own, unless the shrinker has taken that part out."""
        module, outer = self.module, self.rng
        seed = outer.getrandbits(48) if seed is None else seed
        if seed in module.skipped:
            return
        module.parts.append(seed)
        module.rng = random.Random(seed)
        build()
        module.rng = outer

    def statements(self, most=3):
        for _ in range(self.rng.randint(0, most)):
            self.statement(self.rng.getrandbits(48))

    def statement(self, seed):
        if self.module.is_full:
            self.module.unbuilt.add(seed)
        else:
            self.part(self._any_statement, seed)

    def _any_statement(self):
        names = [name for name in self.module.families if self._allows(FAMILIES[name])]
        favoured = [name for name in names if name in self.module.favoured]
        if favoured and self.chance(0.5):
            names = favoured
        [name] = self.rng.choices(names, [FAMILIES[name].weight for name in names])
        self.module.families_used.add(name)
        FAMILIES[name].build(self)

    def _allows(self, kind):
        return not (kind.nests and self.nesting >= 3) and not (kind.effects and self.pure)

    # Emitting

    def nested(self, *argument_types, pure=False):
        """A builder for a block inside this one."""
        inner = Builder(self.module, self, pure=pure or self.pure, nesting=self.nesting + 1)
        inner.block.arguments = [inner.define(type_) for type_ in argument_types]
        return inner

    def define(self, type_):
        self.module.largest_size = max([self.module.largest_size, *type_.shape])
        value = Value(f"%v{next(self.module.names)}", type_, self.rng.getrandbits(48))
        self.pool.append(value)
        if type_.is_awaitable:
            self.pending.append(value)
        return value

    def emit(self, text, types, meaning):
        """Append an op. `meaning` takes the environment, and returns the list of results."""
        results = [self.define(type_) for type_ in types]
        names = [value.name for value in results]
        if self.module.keeps(*names):
            line = f"{commas(names)} = {text}" if results else text
            self.block.append(line, lambda env: env.update(zip(results, meaning(env), strict=True)))
        return results

    def op(self, text, type_, function, *operands):
        """Append an op whose one result is `function` of the operands, values or plain numbers."""
        return self.emit(text, [type_], lambda env: [function(*evaluate(env, operands))])[0]

    def hidden(self, text, type_, function=lambda: None, *operands):
        """Append an op whose result no later statement will pick."""
        value = self.op(text, type_, function, *operands)
        self.hide(value)
        return value

    def effect(self, text, action=lambda _: None, needed=False):
        """Append an op without results. `action` takes the environment.

        The shrinker leaves a `needed` one: the meaning would not show that it is missing.
        """
        if needed or self.module.keeps():
            self.block.append(text, action)

    def hand_over(self, values):
        """Leave it to whoever receives these to await the tasks among them."""
        self.pending = [value for value in self.pending if value not in values]

    def exact(self, function):
        """`function`, with NaN for results that are too large."""
        limit = self.module.limit

        def limited(*operands):
            result = function(*operands)
            return np.where(np.abs(result) <= limit, result, np.nan)

        return limited

    # Choosing

    def pick(self, accepts, hollow=False):
        """A visible value whose type is accepted, or None. Unused and local ones are likelier.

        Only with `hollow` may it have no elements.
        """
        nonce, dies = self.rng.getrandbits(48), self.chance(self.module.death_rate)

        def score(value):
            draw = hash((value.key, nonce)) % 9973 / 9973
            return draw ** ((1 if value.used else 0.2) * (0.5 if value in recent else 1))

        candidates = [value for value in self.pool if not value.dead and accepts(value.type)]
        candidates = [value for value in candidates if hollow or 0 not in value.type.shape]
        recent = candidates[-2:]
        chosen = max(candidates, key=score, default=None)
        if chosen:
            chosen.used = True
            chosen.dead = dies and chosen.type.kind == "tensor"
        return chosen

    def hide(self, *values):
        """Keep later statements from using these."""
        for value in values:
            value.dead = True

    def dynamic_mask(self, shape):
        return tuple(self.chance(self.module.dynamic_rate) for _ in shape)

    def element(self):
        special = list(self.module.special.values())
        return self.rng.choice(special if special and self.chance(0.15) else self.module.elements)

    def tensor_type(self, element=None, shape=None, ranks=(0, 1, 1, 1, 1, 2, 2, 2, 3)):
        if shape is None:
            shape = [self.rng.choice(self.module.sizes) for _ in range(self.rng.choice(ranks))]
            shape[2:] = [min(size, 2) for size in shape[2:]]
        element = element or self.element()
        return shaped(element, shape, self.dynamic_mask(shape))

    def loosened(self, type_):
        """The type, or at times one that lets 1-D tensors of other sizes flow into one value."""
        if (
            type_.kind == "tensor"
            and len(type_.shape) == 1
            and self.chance(self.module.dynamic_rate / 2)
        ):
            return replace(type_, shape=(1,), dynamic=(True,), ragged=True)
        return type_

    # Indices

    def constant_index(self, number):
        return self.hidden(f"arith.constant {number} : index", INDEX, lambda: number)

    def runtime_index(self, number):
        """An index that equals `number`, which the compiler cannot know."""
        constant = self.constant_index(number)
        text = f"arith.addi {self.frame.zero}, {constant} : index"
        return self.hidden(text, INDEX, lambda: number)

    def remainder(self, index, bound):
        text = f"arith.remui {index}, {self.constant_index(bound)} : index"
        return self.hidden(text, INDEX, lambda number: number % bound, index)

    def index_below(self, bound):
        """An index in range: a constant, or one that varies with the inputs or the iteration."""
        if self.chance(0.5):
            return self.constant_index(self.rng.randrange(bound))
        return self.remainder(self.pick(lambda type_: type_ == INDEX), bound)

    def compare(self, predicate, left, right):
        holds = {"eq": int.__eq__, "ult": int.__lt__}[predicate]
        text = f"arith.cmpi {predicate}, {left}, {right} : index"
        return self.hidden(text, BOOL, holds, left, right)

    def condition(self):
        parity = self.remainder(self.pick(lambda type_: type_ == INDEX), 2)
        return self.compare("eq", parity, self.constant_index(self.rng.randrange(2)))

    def dynamic_sizes(self, type_):
        return [self.runtime_index(n) for n, hide in zip(type_.shape, type_.dynamic) if hide]


def evaluate(env, operands):
    return [env[each] if isinstance(each, Value) else each for each in operands]
