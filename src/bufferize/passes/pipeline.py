"""The whole job, as `bufferize` does it."""

from __future__ import annotations

from bufferize.analysis.callgraph import CallGraph
from bufferize.analysis.program import WRITABLE, Analysis
from bufferize.analysis.residence import Residence
from bufferize.ir.graph import Op
from bufferize.ir.types import Tensor
from bufferize.ops.control import Function
from bufferize.ops.model import touches_tensors
from bufferize.ops.options import Args, Options
from bufferize.ops.registry import Models
from bufferize.ops.rewriter import State
from bufferize.passes.buffers.holding import settle_holders
from bufferize.passes.buffers.recycle import recycle_buffers
from bufferize.passes.buffers.rotate import rotate_buffers
from bufferize.passes.dead_code import has_tensor_result, live_program, remove_unused
from bufferize.passes.deallocation import Convention, deallocate
from bufferize.passes.one_shot import prepare, restrict
from bufferize.passes.rewrite import rewrite
from bufferize.passes.tensors import choose_destinations
from bufferize.passes.tensors.folded import FoldedBodies


class Job:
    """One run over one root."""

    def __init__(self, root: Op, models: Models, options: Options) -> None:
        self.root = root
        self.options = options
        self.models = restrict(models, options)
        self.state = State(options)
        self.tensor_results: dict[Op, list[int]] = {}
        """For each function, which of its results were tensors."""
        self._folded = FoldedBodies()

    def to_buffers(self) -> None:
        """The first half: the program is on memrefs, and nothing is freed yet."""
        self.expand()
        residence = Residence(self.root, self.models)
        for function in self.tensor_results:
            if not Function.is_declaration(function):
                choose_destinations(function, self.models, self.options, residence, self._folded)
        analysis = Analysis(self.root, self.models, self.options)
        rewrite(analysis, self.state)
        loops = [op for decisions in analysis.decisions.values() for op in decisions.facts.slots]
        analysis.dismantle()
        rotate_buffers(self.root, loops, self.models)

    def settle_holders(self) -> None:
        """Deallocation does this too, which is too late for the passes that place buffers."""
        settle_holders(live_program(self.root, self.models), self.state.warnings.append)

    def free_buffers(self) -> CallGraph:
        """The second half: every buffer is freed, or serves again."""
        graph = deallocate(self.root, self.models, self._convention, self.state.warnings.append)
        recycle_buffers(graph, self.models)
        self._folded.unfold()
        return graph

    def expand(self) -> None:
        """Refuse what cannot be done, and spell out the ops that have no form on buffers."""
        models = self.models
        ops = prepare(self.root, models, self.options)
        for op in reversed(ops):
            model = models.of(op)
            if isinstance(model, Function):
                results = Function.signature(op).results
                self.tensor_results[op] = [k for k, x in enumerate(results) if type(x) is Tensor]
            elif model.expands and touches_tensors(op):
                model.expand(op)
        remove_unused(ops, models, has_tensor_result)

    def _convention(self, function: Op, graph: CallGraph) -> Convention:
        if graph.is_internal(function):
            return Convention((), flags=None, final=True)
        if function in graph.address_taken:
            return Convention(final=True)
        if self.options.args is not Args.PRESERVE:
            return Convention((), final=True)
        given = function.attr("arg_attrs") or ()
        donated = [k for k, attrs in enumerate(given) if attrs.get(WRITABLE)]
        return Convention(self.tensor_results.get(function, ()), donated, final=True)
