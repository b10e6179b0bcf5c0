"""The scheduler tries no other order where the op at the peak needs that much in any."""

from importlib import import_module

import numpy as np
import pytest
import support
from networks import Net

import bufferize

schedule = import_module("bufferize.passes.tensors.schedule")


def residual():
    net = Net((8, 4))
    x = net.map("math.tanh", *net.inputs)
    for _ in range(4):
        x = net.map("arith.addf", net.mlp(x, 16), x)
    return net, x


def branches():
    """All the wide layers come first, though each could be over before the next begins."""
    net = Net((8, 4))
    wide = [net.dense(*net.inputs, 64) for _ in range(4)]
    x, *others = (net.dense(layer, 4) for layer in wide)
    for other in others:
        x = net.map("arith.addf", x, other)
    return net, x


def test_a_residual_network_is_not_searched(monkeypatch):
    net, result = residual()
    monkeypatch.delattr(schedule, "_link")
    [ours] = support.execute(net.text(result), *net.examples())
    np.testing.assert_array_equal(
        ours, *support.execute_reference(net.text(result), *net.examples())
    )


@pytest.mark.parametrize(("network", "gains"), [(residual, False), (branches, True)])
def test_the_bound_hides_no_better_order(network, gains, monkeypatch):
    net, result = network()

    def peak(**options):
        return bufferize.run(support.parse(net.text(result)), **options).stats.peak_bytes.value

    bounded = peak()
    assert (bounded < peak(disable="schedule")) == gains
    monkeypatch.setattr(schedule._Order, "unavoidable", 0)
    assert peak() == bounded
