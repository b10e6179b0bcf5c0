"""Functions and calls: private, public, repeated, recursive and indirect."""

from dataclasses import dataclass

from generator.builder import MEMORY, Builder, evaluate, family
from generator.cfg import graph
from generator.handles import settle
from generator.operands import of_type
from generator.regions import branches, carried, finish, some_types
from generator.values import INDEX, Type, commas, declared, typed


@dataclass
class Function:
    """Its first three arguments are indices: `zero`, any small `knob`, and `depth`."""

    name: str
    arguments: list
    results: list
    pure: bool
    memrefs: tuple = ()
    text: str = ""  # Empty while its body is being built.
    body: object = None

    @property
    def zero(self):
        return self.arguments[0]

    @property
    def knob(self):
        return self.arguments[1]

    @property
    def depth(self):
        """How many more recursive calls may be made."""
        return self.arguments[2]

    @property
    def has_handles(self):
        types = [value.type for value in self.arguments] + self.results
        return any(type_.is_handle for type_ in types)

    @property
    def type(self):
        return f"({commas(value.type for value in self.arguments)}) -> ({commas(self.results)})"

    def run(self, memory, *values):
        return self.body({MEMORY: memory}, *values)


def begin(module, name, types, results, pure=False, nesting=0):
    """A builder for the entry block of a new function."""
    b = Builder(module, pure=pure, nesting=nesting)
    b.block.arguments = [b.define(type_) for type_ in [INDEX] * 3 + types]
    b.frame = Function(name, b.block.arguments, results, pure)
    b.hide(b.frame.zero)
    return b


def define(b, types, results, start=None):
    """A new function. `start` appends its first statements, and gives what it returns."""
    name = f"@f{next(b.module.names)}"
    inner = begin(
        b.module, name, types, results, b.pure or (not start and b.chance(0.5)), b.nesting + 1
    )
    function = inner.frame
    b.module.functions.append(function)
    if start:
        inner.block.yields = start(inner)
        inner.statements(1)
        settle(inner, inner.block.yields)
        region, function.body = (
            f"{{\n{inner.block}\nreturn {typed(inner.block.yields)}\n}}",
            inner.block.run,
        )
    elif "graph_region" in b.module.families and b.chance(0.4):
        region, function.body = graph(inner, results, "return")
    else:
        region, function.body = (
            finish(inner, results, "return", function.arguments[3:]),
            inner.block.run,
        )
    # At a public boundary, a memref may be copied, and nothing says how long a pointer lasts.
    visibility = "" if b.chance(0.2) and not function.has_handles else "private "
    function.text = f"func.func {visibility}{name}({declared(function.arguments)}) -> ({commas(results)}) {region}"
    return function


def _callee(b, plain=False):
    """A finished function, old or new, and arguments for it."""
    old = [each for each in b.module.functions if each.text and (each.pure or not b.pure)]
    old = [each for each in old if not (plain and each.has_handles)]
    if b.chance(0.35) and old and not b.relays:
        return old[-1], _arguments(b, old[-1])
    values = carried(b, plain=plain)
    types = [value.type for value in values]
    return define(b, types, types if b.chance(0.6) else some_types(b, plain)), values


def _arguments(b, function):
    return [of_type(b, value.type) for value in function.arguments[3:]]


def _call(b, head, choose, values, depth=None):
    """`choose` takes the environment, and returns the function that is called."""
    passed = [b.frame.zero, b.index_below(6), depth or b.frame.depth, *values]
    function = choose(None)
    b.hand_over(values)

    def meaning(env):
        return choose(env).run(env[MEMORY], *evaluate(env, passed))

    return b.emit(f"{head}({commas(passed)}) : {function.type}", function.results, meaning)


def call_to(b, function, values, depth=None):
    return _call(b, f"func.call {function.name}", lambda _: function, values, depth)


@family(5, nests=True)
def call(b):
    call_to(b, *_callee(b))


@family(nests=True)
def indirect_call(b):
    first, values = _callee(b, plain=True)
    second = (
        define(b, [value.type for value in first.arguments[3:]], first.results)
        if b.chance(0.5)
        else first
    )
    flag, type_ = b.condition(), Type(first.type)
    pair = [
        b.op(f"func.constant {each.name} : {type_}", type_, lambda: None)
        for each in (first, second)
    ]
    address = b.op(f"arith.select {flag}, {commas(pair)} : {type_}", type_, lambda: None)
    _call(
        b,
        f"func.call_indirect {address}",
        lambda env: second if env and not env[flag] else first,
        values,
    )


@family(3)
def recursive_call(b):
    """Call a function that is still being built: this one, or one that leads to it."""
    unfinished = [
        each for each in b.module.functions if not each.text and (each.pure or not b.pure)
    ]
    if not unfinished or b.nesting > 3:
        return
    function, depth = b.rng.choice(unfinished), b.frame.depth
    flag = b.compare("ult", b.constant_index(0), depth)
    deeper = b.nested()
    text = f"arith.subi {depth}, {deeper.constant_index(1)} : index"
    less = deeper.op(text, INDEX, lambda number: number - 1, depth)
    values = _arguments(deeper, function)
    deeper.block.yields = call_to(deeper, function, values, less)
    settle(deeper, deeper.block.yields)
    [bottom], [otherwise] = branches(b, 1, function.results)
    then = f"{{\n{deeper.block}\nscf.yield {typed(deeper.block.yields)}\n}}"
    text = f"scf.if {flag} -> ({commas(function.results)}) {then} else {otherwise}"
    b.emit(text, function.results, lambda env: (deeper.block if env[flag] else bottom).run(env))
