"""The layers are checked by `lint-imports`. Within them, no modules import each other in a circle."""

import grimp

from bufferize.ir import order


def test_no_imports_form_a_circle_not_even_late_ones_or_those_for_types():
    graph = grimp.build_graph("bufferize", cache_dir=None)
    imported = {x: sorted(graph.find_modules_directly_imported_by(x)) for x in graph.modules}
    groups = order.components(sorted(imported), imported.__getitem__)
    assert len(groups) > 100
    assert [group for group in groups if len(group) > 1] == []
