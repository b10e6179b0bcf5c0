"""Source locations, as the hosts read them."""

import pytest
import support
import xdsl_support

from bufferize import hosts
from bufferize.ir.errors import Location


@pytest.mark.parametrize(
    ("spelled", "name"),
    [("a.py", "a.py"), (r"\FF.py", "\ufffd.py"), (r"c:\\é \22x\22.py", 'c:\\é "x".py')],
)
def test_a_file_name_may_hold_any_bytes(spelled, name):
    module = support.parse(f'module {{}} loc("{spelled}":1:2)')
    assert hosts.lift(module).root.location == Location(name, 1, 2)


def test_shared_parts_do_not_make_a_location_endless():
    chain = "".join(f"#l{k + 1} = loc(callsite(#l{k} at #l{k}))\n" for k in range(60))
    module = support.parse(f'#l0 = loc("a.py":1:2)\n{chain}module {{}} loc(#l60)')
    assert hosts.lift(module).root.location == Location("a.py", 1, 2)


@pytest.mark.parametrize("parse", [support.parse, xdsl_support.parse])
def test_the_most_specific_place_comes_first(parse):
    place = 'loc(callsite("f"("a.py":1:2) at fused["b.py":3:4, "c.py":5:6]))'
    root = hosts.lift(parse(f'"builtin.module"() ({{ ^bb0: }}) : () -> () {place}')).root
    assert [x.file for x in root.source.locations(root.origin)] == ["a.py", "b.py", "c.py"]
