"""Programs of a given shape and size, each hard on another part of a bufferizer."""

from collections.abc import Callable, Iterable, Iterator

T = "tensor<64xf32>"
Lines = Iterator[str]
SHAPES: dict[str, Callable[[int], Lines]] = {}


def shape(function: Callable[[int], Lines]) -> Callable[[int], Lines]:
    SHAPES[function.__name__] = function
    return function


def program(name: str, units: int) -> str:
    return "\n".join(SHAPES[name](units)) + "\n"


def _main(body: Iterable[str], result: str) -> Lines:
    yield f"func.func @main(%t0: {T}, %f: f32, %i: index, %c: i1) -> {T} {{"
    yield "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index"
    yield from body
    yield f"return {result} : {T}\n}}"


def _set(result: str, tensor: str, type_: str = T) -> str:
    return f"{result} = tensor.insert %f into {tensor}[%i] : {type_}"


def _add(result: str, left: str, right: str, out: str = "%e") -> str:
    return f"{result} = linalg.add ins({left}, {right} : {T}, {T}) outs({out} : {T}) -> {T}"


def _each(pattern: str, count: int) -> str:
    """A list of the pattern, with each number in the place of `{k}`."""
    return ", ".join(pattern.replace("{k}", str(k)) for k in range(count))


def _window(whole: str, units: int) -> str:
    return f"%r = tensor.extract_slice {whole}[%i] [64] [1] : tensor<{64 * units}xf32> to {T}"


def _joined(pattern: str, count: int) -> list[str]:
    """Concatenates the pieces, and takes a window of that as %r."""
    types = f"({_each(T, count)}) -> tensor<{64 * count}xf32>"
    return [
        f"%all = tensor.concat dim(0) {_each(pattern, count)} : {types}",
        _window("%all", count),
    ]


_EMPTY = f"%e = tensor.empty() : {T}"


def _sum(names: list[str]) -> Lines:
    """Adds them all up, as %sum."""
    partial = [names[0], *(f"%p{k}" for k in range(len(names) - 2)), "%sum"]
    for k, name in enumerate(names[1:]):
        yield _add(partial[k + 1], partial[k], name)


@shape
def updates(n: int) -> Lines:
    """A chain of updates to one tensor."""
    return _main((_set(f"%t{k + 1}", f"%t{k}") for k in range(n)), f"%t{n}")


@shape
def fan_out(n: int) -> Lines:
    """One tensor is updated in n ways, and each is read."""
    body = [_EMPTY]
    for k in range(n):
        body += [_set(f"%u{k}", "%t0"), _add(f"%t{k + 1}", f"%t{k}", f"%u{k}")]
    return _main(body, f"%t{n}")


@shape
def live_buffers(n: int) -> Lines:
    """n buffers are alive together, as activations are until the backward pass."""
    forward = [_add(f"%t{k + 1}", f"%t{k}", f"%t{k}") for k in range(n)]
    return _main([_EMPTY, *forward, *_sum([f"%t{k}" for k in range(n, -1, -1)])], "%sum")


@shape
def nests(n: int) -> Lines:
    """Nests of loops and slices, 25 deep."""
    depth, body = 25, ["%c8 = arith.constant 8 : index"]  # So that a run ends for a small %i.
    count = max(n // depth, 1)
    for nest in range(count):
        outer, types = f"%t{nest}", [f"tensor<{64 - level}xf32>" for level in range(depth + 1)]
        for k in range(depth):
            name = f"%t{nest + 1}" if k == 0 else f"%r{k}"
            body.append(
                f"{name} = scf.for %j{k} = %c0 to %i step %c8 iter_args(%a{k} = {outer})"
                f" -> {types[k]} {{\n%s{k} = tensor.extract_slice %a{k}[1] [{63 - k}] [1]"
                f" : {types[k]} to {types[k + 1]}"
            )
            outer = f"%s{k}"
        body.append(_set(f"%r{depth}", outer, types[depth]))
        for k in reversed(range(depth)):
            body.append(
                f"%y{k} = tensor.insert_slice %r{k + 1} into %a{k}[1] [{63 - k}] [1]"
                f" : {types[k + 1]} into {types[k]}\nscf.yield %y{k} : {types[k]}\n}}"
            )
    return _main(body, f"%t{count}")


@shape
def blocks(n: int) -> Lines:
    """A chain of conditional updates, written as branches between blocks."""
    body = (
        f"cf.cond_br %c, ^set{k}, ^join{k}(%t{k} : {T})\n^set{k}:\n{_set(f'%u{k}', f'%t{k}')}\n"
        f"cf.br ^join{k}(%u{k} : {T})\n^join{k}(%t{k + 1}: {T}):"
        for k in range(n)
    )
    return _main(body, f"%t{n}")


@shape
def live_blocks(n: int) -> Lines:
    """n loops of blocks follow each other, and the result of each is read after the last."""
    body = (
        f"cf.br ^loop{k}(%t{k}, %c0 : {T}, index)\n^loop{k}(%t{k + 1}: {T}, %j{k}: index):\n"
        f"%go{k} = arith.cmpi ult, %j{k}, %i : index\ncf.cond_br %go{k}, ^body{k}, ^exit{k}\n"
        f"^body{k}:\n{_set(f'%u{k}', f'%t{k + 1}')}\n%n{k} = arith.addi %j{k}, %c1 : index\n"
        f"cf.br ^loop{k}(%u{k}, %n{k} : {T}, index)\n^exit{k}:"
        for k in range(n)
    )
    return _main([_EMPTY, *body, *_sum([f"%t{k}" for k in range(n, -1, -1)])], "%sum")


@shape
def selects(n: int) -> Lines:
    """Each step picks the tensor so far, or an updated copy of it."""
    body = (
        f"{_set(f'%u{k}', f'%t{k}')}\n%t{k + 1} = arith.select %c, %u{k}, %t{k} : {T}"
        for k in range(n)
    )
    return _main(body, f"%t{n}")


def _call(result: str, callee: str, tensor: str) -> str:
    return f"{result} = func.call @{callee}({tensor}, %f, %i, %c) : ({T}, f32, index, i1) -> {T}"


def _functions(bodies: Iterable[str]) -> Lines:
    for k, body in enumerate(bodies):
        yield f"func.func private @f{k}(%t: {T}, %f: f32, %i: index, %c: i1) -> {T} {{"
        yield f"{_set('%u', '%t')}\n{body}\n}}"
    yield from _main([_call("%r", "f0", "%t0")], "%r")


@shape
def calls(n: int) -> Lines:
    """Each function updates its tensor and calls the next."""
    bodies = [f"{_call('%r', f'f{k + 1}', '%u')}\nreturn %r : {T}" for k in range(n - 1)]
    return _functions([*bodies, f"return %u : {T}"])


@shape
def recursion(n: int) -> Lines:
    """A ring of functions, each of which may call the next."""
    return _functions(
        f"%r = scf.if %c -> {T} {{\n{_call('%d', f'f{(k + 1) % n}', '%u')}\nscf.yield %d : {T}\n}}"
        f" else {{\nscf.yield %u : {T}\n}}\nreturn %r : {T}"
        for k in range(n)
    )


@shape
def carried(n: int) -> Lines:
    """One loop carries n tensors, updates each, and shifts them all by one place."""
    types, inits = _each(T, n), _each("%a{k} = %t0", n)
    body = [
        _EMPTY,
        f"%r:{n} = scf.for %j = %c0 to %i step %c1 iter_args({inits}) -> ({types}) {{",
        *(_set(f"%u{k}", f"%a{k}") for k in range(n)),
        f"scf.yield {', '.join(f'%u{(k + 1) % n}' for k in range(n))} : {types}\n}}",
        *_sum([f"%r#{k}" for k in range(n)]),
    ]
    return _main(body, "%sum")


@shape
def pieces(n: int) -> Lines:
    """n computed pieces are concatenated."""
    body = (_add(f"%p{k}", f"%p{k - 1}" if k else "%t0", "%t0") for k in range(n))
    return _main([_EMPTY, *body, *_joined("%p{k}", n)], "%r")


@shape
def accumulators(n: int) -> Lines:
    """One loop starts n sums from one fill, and may add to each. They are then concatenated."""
    types = _each(T, n)
    body = [
        _EMPTY,
        f"%z = linalg.fill ins(%f : f32) outs(%e : {T}) -> {T}",
        f"%s:{n} = scf.for %j = %c0 to %i step %c1 iter_args({_each('%a{k} = %z', n)})",
        f"-> ({types}) {{\n%q:{n} = scf.if %c -> ({types}) {{",
        *(_add(f"%u{k}", f"%a{k}", "%t0") for k in range(n)),
        f"scf.yield {_each('%u{k}', n)} : {types}\n}} else {{",
        f"scf.yield {_each('%a{k}', n)} : {types}\n}}",
        f"scf.yield {_each('%q#{k}', n)} : {types}\n}}",
    ]
    return _main(body + _joined("%s#{k}", n), "%r")


def _wide(n: int, ending: str) -> Lines:
    """Calls a function that makes %u0, %u1... of its n tensors, and then has that ending."""
    types = _each(T, n)
    yield f"func.func private @step(%i: index, {_each('%a{k}: ' + T, n)}) -> ({types}) {{\n{_EMPTY}"
    yield from (_add(f"%u{k}", f"%a{k}", f"%a{k}", f"%a{k}" if k % 2 else "%e") for k in range(n))
    yield f"{ending}\n}}"
    body = [_EMPTY, *(_add(f"%z{k}", "%t0", "%t0") for k in range(n)), _step("%i", "%z{k}", n)]
    yield from _main([*body, *_sum([f"%r#{k}" for k in range(n)])], "%sum")


def _step(index: str, pattern: str, n: int) -> str:
    types = _each(T, n)
    return f"%r:{n} = func.call @step({index}, {_each(pattern, n)}) : (index, {types}) -> ({types})"


@shape
def wide_call(n: int) -> Lines:
    """One call takes and returns n tensors, and updates every other one."""
    return _wide(n, f"return {_each('%u{k}', n)} : {_each(T, n)}")


@shape
def wide_recursion(n: int) -> Lines:
    """The same function calls itself, until its index is below one."""
    types = _each(T, n)
    return _wide(
        n,
        "%c1 = arith.constant 1 : index\n%j = arith.subi %i, %c1 : index\n"
        f"%go = arith.cmpi sge, %i, %c1 : index\n%q:{n} = scf.if %go -> ({types}) {{\n"
        f"{_step('%j', '%u{k}', n)}\nscf.yield {_each('%r#{k}', n)} : {types}\n}} else {{\n"
        f"scf.yield {_each('%u{k}', n)} : {types}\n}}\nreturn {_each('%q#{k}', n)} : {types}",
    )


@shape
def depth(n: int) -> Lines:
    """One nest of branches, with 60 units at each level. All of them read the outermost tensor."""
    levels, body, last = max(n // 60, 1), [_EMPTY], "%t0"
    for level in range(levels):
        for k in range(60):
            body.append(_add(f"%v{level}_{k}", last, "%t0"))
            last = f"%v{level}_{k}"
        body.append(f"%r{level} = scf.if %c -> {T} {{\nscf.yield {last} : {T}\n}} else {{")
    body.append(_set(f"%r{levels}", last))
    body += [f"scf.yield %r{level + 1} : {T}\n}}" for level in reversed(range(levels))]
    return _main(body, "%r0")


@shape
def slices(n: int) -> Lines:
    """n slices of one tensor are all updated before any is put back."""
    whole, parts = f"tensor<{64 * n}xf32>", [f"[{64 * k}] [64] [1]" for k in range(n)]
    body = [f"%w0 = tensor.splat %f : {whole}"]
    for k, part in enumerate(parts):
        body += [
            f"%s{k} = tensor.extract_slice %w0{part} : {whole} to {T}",
            _set(f"%u{k}", f"%s{k}"),
        ]
    for k, part in enumerate(parts):
        body.append(f"%w{k + 1} = tensor.insert_slice %u{k} into %w{k}{part} : {T} into {whole}")
    return _main([*body, _window(f"%w{n}", n)], "%r")


@shape
def tasks(n: int) -> Lines:
    """n tasks each read a temporary. They form a chain, and only the last is waited for."""
    body = [
        _EMPTY,
        "%out = memref.alloca() : memref<64xf32>",
        "%k0 = async.execute { async.yield }",
    ]
    for k in range(n):
        body += [
            _add(f"%t{k + 1}", f"%t{k}", "%t0"),
            f"%m{k} = bufferization.to_buffer %t{k + 1} read_only : {T} to memref<64xf32>",
            f"%k{k + 1} = async.execute [%k{k}] {{",
            f"memref.copy %m{k}, %out : memref<64xf32> to memref<64xf32>\nasync.yield }}",
        ]
    return _main([*body, f"async.await %k{n} : !async.token"], f"%t{n}")
