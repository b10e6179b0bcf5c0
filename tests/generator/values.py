"""Types, SSA values and blocks of a generated program.

The meaning of a tensor, vector or number is a float64 array of whole numbers, so that every
operation is exact. NaN marks what is not known: undefined, or too large to be exact.
The meaning of a memref, or of anything that points into one, is a NumPy view of mutable memory.
"""

from dataclasses import dataclass, field, replace

_PLAIN_KINDS = ("scalar", "tensor", "vector")
_SPELLINGS = {"pointer": "!llvm.ptr", "address": "index", "token": "!async.token"}


@dataclass(frozen=True)
class Type:
    element: str
    kind: str = "scalar"
    # The sizes at run time. We know them even where the program's type says `?`.
    shape: tuple = ()
    dynamic: tuple = ()
    # A 1-D tensor whose size depends on the path taken. `shape` is then a lower bound.
    ragged: bool = False
    strided: bool = False  # A memref whose offset and strides are dynamic.
    inner: "Type | None" = None  # What a slot or a future holds, or a descriptor describes.
    # Two promises about memory, which the program's types do not show.
    frozen: bool = False  # Nothing writes it, so a task may read it.
    local: bool = False  # It is on the stack, so it is never yielded, returned or stored.

    def __str__(self):
        match self.kind:
            case "scalar":
                return self.element
            case "slot":
                return f"memref<{self.inner}>"
            case "future":
                return f"!async.value<{self.inner}>"
            case "descriptor":
                arrays = f", array<{len(self.inner.shape)} x i64>" * 2 * bool(self.inner.shape)
                return f"!llvm.struct<(ptr, ptr, i64{arrays})>"
            case kind if kind in _SPELLINGS:
                return _SPELLINGS[kind]
        sizes = "".join("?x" if hide else f"{n}x" for n, hide in zip(self.shape, self.dynamic))
        layout = f", strided<[{commas('?' * len(self.shape))}], offset: ?>" if self.strided else ""
        return f"{self.kind}<{sizes}{self.element}{layout}>"

    @property
    def is_handle(self):
        """Whether it refers to memory or to a task."""
        return self.kind not in _PLAIN_KINDS

    @property
    def is_awaitable(self):
        return self.kind in ("token", "future")

    @property
    def tensor(self):
        """The tensor type of a memref's contents."""
        return shaped(self.element, self.shape, self.dynamic)

    @property
    def static(self):
        return replace(self, dynamic=(False,) * len(self.shape))


INDEX = Type("index")
BOOL = Type("i1")
I64 = Type("i64")
TOKEN = Type("", "token")
NUMERIC = ("i32", "i64", "f32", "f64")
"""The elements that any op takes. `elements.py` has the others."""


def byte_size(element):
    return int(element[1:]) // 8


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

    def append(self, line, step):
        self.lines.append(line)
        self.steps.append(step)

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
    if element == "ui32":
        return str(int(numbers) % 2**32)
    return str(float(numbers) if element.startswith("f") else int(numbers))
