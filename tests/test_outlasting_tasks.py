"""A task that goes on after its function has returned keeps its buffers, which are still freed."""

import random

import numpy as np
import pytest
import support
from test_holders import TYPES, X, spell
from test_unseen_callees import function_named

import bufferize
from bufferize.api import make_reference
from bufferize.check.static import check_memory

FUNCTIONS = """!token = !async.token
    func.func private @inner(%x: !t, %sum: memref<f32>, %go: !token) -> !token { CONSTANTS
      TEMP(%m) TASK(%done, %m, %go) return %done : !token }
    func.func private @given(%m: !m, %sum: memref<f32>, %go: !token) -> !token { CONSTANTS
      TASK(%done, %m, %go) return %done : !token }
    func.func private @make(%x: !t) -> !m { TEMP(%m) return %m : !m }
"""
INNER = "func.call @inner(%x, %sum, %go) : (!t, memref<f32>, !token) -> !token"
GIVEN = "func.call @given(%m, %sum, %go) : (!m, memref<f32>, !token) -> !token"
LOOP = "%done = scf.for %i = %c0 to %c4 step %c1 iter_args(%last = %go) -> !token"
END = "return %done : !token"

# Each has how many of its tasks add 9 to the sum, without and with %yes.
SPAWNS = {
    "in a later block": (1, 1, f"cf.br ^a ^a: TEMP(%m) TASK(%done, %m, %go) {END}"),
    "at one exit of two": (
        *(0, 1),
        f"cf.cond_br %yes, ^a, ^b ^a: TEMP(%m) TASK(%done, %m, %go) {END} ^b: return %go : !token",
    ),
    "on a buffer of an earlier block": (
        *(0, 1),
        f"TEMP(%m) cf.cond_br %yes, ^a, ^b ^a: TASK(%done, %m, %go) {END} ^b: return %go : !token",
    ),
    "on one road to a join": (
        *(0, 1),
        """TEMP(%m) cf.cond_br %yes, ^a, ^b ^b: cf.br ^end(%go : !token)
          ^a: TASK(%done, %m, %go) cf.br ^end(%done : !token)
          ^end(%last: !token): return %last : !token""",
    ),
    "on the other road to a join": (
        *(1, 0),
        """TEMP(%m) cf.cond_br %yes, ^b, ^a ^b: cf.br ^end(%go : !token)
          ^a: TASK(%done, %m, %go) cf.br ^end(%done : !token)
          ^end(%last: !token): return %last : !token""",
    ),
    "whose token is returned on one path": (
        *(1, 1),
        f"TEMP(%m) TASK(%done, %m, %go) cf.cond_br %yes, ^a, ^b ^a: {END} ^b: return %go : !token",
    ),
    "in a branch": (
        *(0, 1),
        f"""TEMP(%m) %done = scf.if %yes -> !token {{ TASK(%t, %m, %go) scf.yield %t : !token }}
            else {{ scf.yield %go : !token }} {END}""",
    ),
    "in a loop": (4, 4, f"TEMP(%m) {LOOP} {{ TASK(%t, %m, %last) scf.yield %t : !token }} {END}"),
    "in a cycle of blocks": (
        *(4, 4),
        f"""cf.br ^head(%c0, %go : index, !token)
          ^head(%i: index, %last: !token):
            TEMP(%m) TASK(%done, %m, %last)
            %next = arith.addi %i, %c1 : index
            %more = arith.cmpi ult, %next, %c4 : index
            cf.cond_br %more, ^head(%next, %done : index, !token), ^end
          ^end: {END}""",
    ),
    "on one buffer of two": (
        *(1, 1),
        f"""TEMP(%a) %b = memref.alloc() : !m memref.copy %a, %b : !m to !m
            %m = arith.select %yes, %a, %b : !m TASK(%done, %m, %go) {END}""",
    ),
    "on a callee's result": (1, 1, f"%m = call @make(%x) : (!t) -> !m TASK(%done, %m, %go) {END}"),
    "of a callee": (1, 1, f"%done = {INNER} {END}"),
    "of a callee, on our buffer": (1, 1, f"TEMP(%m) %done = {GIVEN} {END}"),
    "of a callee in a loop": (4, 4, f"{LOOP} {{ %t = {INNER} scf.yield %t : !token }} {END}"),
    "of a callee in a task": (
        *(1, 1),
        f"%done = async.execute [%go] {{ %t = {INNER} async.await %t : !token async.yield }} {END}",
    ),
    "waited for on one path": (
        *(1, 1),
        "TEMP(%m) TASK(%t, %m, %go) scf.if %yes { async.await %t : !token } return %go : !token",
    ),
    "forgotten": (1, 1, "TEMP(%m) TASK(%done, %m, %go) return %go : !token"),
    "forgotten in a branch": (
        *(0, 1),
        "TEMP(%m) scf.if %yes { TASK(%done, %m, %go) } return %go : !token",
    ),
    "forgotten in a task": (
        *(1, 1),
        f"TEMP(%m) %done = async.execute [%go] {{ TASK(%t, %m, %go) async.yield }} {END}",
    ),
    "forgotten, of a callee": (1, 1, f"%done = {INNER} return %go : !token"),
    "forgotten, of a callee in a task": (
        *(1, 1),
        f"%done = async.execute [%go] {{ %t = {INNER} async.yield }} {END}",
    ),
    "forgotten, of a callee in a parallel loop": (
        *(1, 1),
        f"TEMP(%m) scf.forall (%i) in (1) {{ %done = {GIVEN} }} return %go : !token",
    ),
}
MAIN = """func.func @main(%x: TYPE, %sum: memref<f32>, %yes: i1) {
    %go = async.execute { async.yield }
    %done = call @spawn(%x, %sum, %go, %yes) : (TYPE, memref<f32>, !async.token, i1) -> !async.token
    async.await %done : !async.token
    return }"""


def spawn(body, visibility=""):
    return spell(f"""{FUNCTIONS}
        func.func {visibility} @spawn(%x: !t, %sum: memref<f32>, %go: !token, %yes: i1) -> !token {{
          CONSTANTS {body} }}""")


def total(module, yes):
    """The sum, once all tasks have run. Asserts that nothing leaks or is used after its free."""
    outcome = support.measure(module, X, np.zeros((), np.float32), yes)
    return float(outcome.arguments[1])


@pytest.mark.parametrize("name", SPAWNS)
def test_the_tasks_of_a_public_function_free_what_they_use(name):
    """Its caller is out of sight while we work."""
    *counts, body = SPAWNS[name]
    assert not bufferize.run(support.parse(spawn(body))).warnings
    module = support.bufferized(spawn(body))
    assert not check_memory(module).problems
    functions = [op.get_asm(use_local_scope=True) for op in module.body]
    whole = "\n".join([*functions, MAIN.replace("TYPE", "memref<4xf32>")])
    assert [total(whole, yes) for yes in (False, True)] == [9 * count for count in counts]


@pytest.mark.parametrize("arena", [False, True])
@pytest.mark.parametrize("name", SPAWNS)
def test_the_tasks_of_a_private_function_free_what_they_use(name, arena):
    *counts, body = SPAWNS[name]
    module = support.bufferized(spawn(body, "private") + MAIN.replace("TYPE", "!t"), arena=arena)
    assert not check_memory(module).problems
    assert [total(module, yes) for yes in (False, True)] == [9 * count for count in counts]


def random_block(rng, tokens, buffers, depth):
    """Statements, and one of the tokens that can be named behind them."""
    lines, tokens, buffers = [], list(tokens), list(buffers)
    for _ in range(rng.randint(1, 4)):
        new, go, m = f"%v{rng.getrandbits(40)}", rng.choice(tokens), rng.choice(buffers)
        kinds = ["temp", "task", "call", "select", "wait"]
        kind = rng.choice([*kinds, "if", "for", "nest"] if depth else kinds)
        if kind == "wait":
            lines.append(f"async.await {go} : !token")
            continue
        if kind in ("temp", "select"):
            chosen = f"{new} = arith.select %yes, {m}, {rng.choice(buffers)} : !m"
            lines.append(f"TEMP({new})" if kind == "temp" else chosen)
            buffers.append(new)
            continue
        if kind == "task":
            lines.append(f"TASK({new}, {m}, {go})")
        elif kind == "call":
            call = rng.choice([INNER, GIVEN]).replace("%go", go).replace("%m", m)
            lines.append(f"{new} = {call}")
        else:
            carried = [f"{new}_last"] * (kind == "for")
            body, last = random_block(rng, tokens + carried, buffers, depth - 1)
            passing = f"{{ {body} scf.yield {last} : !token }}"
            loop = f"scf.for {new}_i = %c0 to %c2 step %c1 iter_args({new}_last = {go}) -> !token"
            nests = {
                "if": f"scf.if %yes -> !token {passing} else {{ scf.yield {go} : !token }}",
                "for": f"{loop} {passing}",
                "nest": f"async.execute [{go}] {{ {body} async.yield }}",
            }
            lines.append(f"{new} = {nests[kind]}")
        tokens.append(new)
    return "\n".join(lines), rng.choice(tokens)


@pytest.mark.parametrize("seed", range(12))
def test_random_tasks_free_what_they_use(seed):
    body, token = random_block(random.Random(seed), ["%go"], ["%first"], depth=2)
    visibility = "private" if seed % 2 else ""
    program = spawn(f"TEMP(%first) {body} return {token} : !token", visibility)
    program += MAIN.replace("TYPE", "!t")
    make_reference(reference := support.parse(program))
    inputs = [X, np.zeros((), np.float32), seed % 3 > 0]
    expected = support.Executable(reference).call("main", inputs).arguments[1]
    module = support.bufferized(program)
    assert not check_memory(module).problems
    assert total(module, inputs[-1]) == expected


def main(body, functions=""):
    return spell(f"""{functions}
        func.func @main(%x: !t, %sum: memref<f32>, %yes: i1) {{ CONSTANTS {body} return }}""")


def fire(task):
    return f"""func.func private @fire(%m: !m, %sum: memref<f32>) {{ CONSTANTS {task} return }}
        func.func private @relay(%m: !m, %sum: memref<f32>) {{
          call @fire(%m, %sum) : (!m, memref<f32>) -> () return }}"""


@pytest.mark.parametrize("callee", ["fire", "relay"])
def test_a_callee_waits_for_a_task_that_it_would_leave_on_its_callers_temporary(callee):
    body = f"TEMP(%m) call @{callee}(%m, %sum) : (!m, memref<f32>) -> ()"
    module = support.parse(main(body, fire("TASK(%done, %m)")))
    [warning] = bufferize.run(module).warnings
    assert "a wait for this work is added" in warning.text
    assert total(module, True) == 9


def test_a_callee_does_not_wait_for_a_task_on_memory_from_outside():
    body = """%m = bufferization.to_buffer %x read_only : !t to !m
        call @relay(%m, %sum) : (!m, memref<f32>) -> ()"""
    module = support.bufferized(main(body, fire("TASK(%done, %m)")))
    assert support.count(module, "async.await") == 0
    assert total(module, True) == 3


def test_a_temporary_is_kept_for_a_callees_task_that_cannot_be_waited_for():
    body = "TEMP(%m) call @fire(%m, %sum) : (!m, memref<f32>) -> ()"
    task = "%go = async.execute { async.yield } TASK(%done, %m, %go)"
    module = support.parse(main(body, fire(task)))
    [warning] = bufferize.run(module).warnings
    assert "never freed" in warning.text
    outcome = support.Executable(module).call("main", [X, np.zeros((), np.float32), True])
    assert (outcome.errors, outcome.arguments[1]) == ([], 9)


@pytest.mark.parametrize("callee", ["either", "relay"])
def test_a_callees_token_that_may_not_be_its_tasks_frees_nothing(callee):
    arguments = "(%m: !m, %sum: memref<f32>, %go: !token, %yes: i1) -> !token"
    call = "%done = call @{}(%m, %sum, %go, %yes) : (!m, memref<f32>, !token, i1) -> !token"
    functions = f"""func.func private @either{arguments} {{ CONSTANTS TASK(%done, %m, %go)
          cf.cond_br %yes, ^a, ^b ^a: {END} ^b: return %go : !token }}
        func.func private @relay{arguments} {{ {call.format("either")} {END} }}"""
    program = spawn(f"TEMP(%m) {call.format(callee)} {END}") + spell(functions).removeprefix(TYPES)
    module = support.parse(program + MAIN.replace("TYPE", "!t"))
    [warning] = bufferize.run(module).warnings
    assert "never freed" in warning.text
    outcome = support.Executable(module).call("main", [X, np.zeros((), np.float32), False])
    assert (outcome.errors, outcome.arguments[1]) == ([], 9)


@pytest.mark.parametrize("arena", [False, True])
@pytest.mark.parametrize(
    "wait",
    [
        "scf.if %yes { async.await %done : !async.token }",
        "cf.cond_br %yes, ^go_on, ^early ^early: return ^go_on: async.await %done : !async.token",
    ],
)
def test_a_task_is_waited_for_at_the_exit_that_skips_its_wait(wait, arena):
    module = support.bufferized(main(f"TEMP(%m) TASK(%done, %m) {wait}"), arena=arena)
    assert support.count(module, "async.await") == 2
    assert not check_memory(module).problems
    assert [total(module, yes) for yes in (False, True)] == [9, 9]


def test_a_token_that_a_callee_chains_to_one_that_is_waited_for_needs_no_count():
    body = f"""TEMP(%m) %first = async.execute {{ async.yield }} TASK(%go, %m, %first)
        %done = {INNER} async.await %done : !token"""
    module = support.bufferized(main(body, FUNCTIONS))
    assert support.count(module, "memref.atomic_rmw") == 0
    assert total(module, True) == 18


def test_the_static_checker_does_not_judge_a_free_that_depends_on_a_count():
    module = support.bufferized(spawn(SPAWNS["in a loop"][-1]))
    assert "memref.atomic_rmw" in str(function_named(module, "spawn"))
    assert any("depends on an atomic count" in x.text for x in check_memory(module).unchecked)
