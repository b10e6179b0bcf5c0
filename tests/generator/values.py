"""Types, SSA values and blocks of a generated program.

The meaning of a tensor, vector or number is a float64 array of whole numbers, so that every
operation is exact. NaN marks what is not known: undefined, or too large to be exact.
"""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Type:
    element: str
    kind: str = "scalar"
    # The sizes at run time. We know them even where the program's type says `?`.
    shape: tuple = ()
    dynamic: tuple = ()
    # A 1-D tensor whose size depends on the path taken. `shape` is then a lower bound.
    ragged: bool = False

    def __str__(self):
        if self.kind == "scalar":
            return self.element
        sizes = "".join("?x" if hide else f"{n}x" for n, hide in zip(self.shape, self.dynamic))
        return f"{self.kind}<{sizes}{self.element}>"

    @property
    def static(self):
        return replace(self, dynamic=(False,) * len(self.shape))


INDEX = Type("index")
BOOL = Type("i1")


def shaped(element, shape, dynamic=None, kind="tensor"):
    return Type(element, kind, tuple(shape), tuple(dynamic or [False] * len(shape)))


@dataclass(eq=False)
class Value:
    name: str
    type: Type
    key: int  # Stays the same when other statements are removed, unlike the name.
    used: bool = False
    dead: bool = False  # No later statement will pick it.

    def __str__(self):
        return self.name

    @property
    def shape(self):
        return self.type.shape

    @property
    def rank(self):
        return len(self.type.shape)

    @property
    def element(self):
        return self.type.element


@dataclass
class Block:
    arguments: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    yields: list = field(default_factory=list)

    def __str__(self):
        return "\n".join(self.lines)

    def run(self, env, *arguments):
        """Evaluate the block. `env` maps each value to its meaning."""
        env.update(zip(self.arguments, arguments, strict=True))
        for step in self.steps:
            step(env)
        return [env[value] for value in self.yields]


def commas(items):
    return ", ".join(map(str, items))


def types_of(values):
    return commas(value.type for value in values)


def typed(values):
    """`%a, %b : A, B`, or nothing."""
    return f"{commas(values)} : {types_of(values)}" if values else ""


def declared(values):
    """`%a: A, %b: B`."""
    return commas(f"{value}: {value.type}" for value in values)


def literal(numbers, element):
    if isinstance(numbers, list):
        return f"[{commas(literal(each, element) for each in numbers)}]"
    return str(float(numbers) if element.startswith("f") else int(numbers))
