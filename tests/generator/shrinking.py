"""Make a failing program small, keeping the kind of its failure."""

import collections
import re
from dataclasses import replace

from generator.program import Program, UnawaitedTask
from generator.trial import attempt


class _Search:
    def __init__(self, recipe, options, failure):
        self.recipe, self.options, self.failure = recipe, options, failure

    @property
    def program(self):
        return self.failure.program

    def consider(self, **changes):
        """Adopt the changed recipe if its program is smaller and fails in the same way."""
        recipe = replace(self.recipe, **changes)
        try:
            program = Program(recipe)
        except (KeyError, UnawaitedTask):  # Something needs what was deleted.
            return
        found = len(program.text) < len(self.program.text) and attempt(program, self.options)
        if found and found.kind == self.failure.kind:
            self.recipe, self.failure = recipe, found

    def skip_parts(self):
        """This changes what later statements pick, so the failure may go with any part."""
        for part in [*self.program.parts, *reversed(self.program.parts)]:
            if part in self.program.parts:
                self.consider(skipped=self.recipe.skipped | self.program.unbuilt | {part})

    def delete_items(self):
        """Delete each op, function and result to which nothing refers."""
        for number, names in reversed(list(enumerate(self.program.items))):
            mentions = collections.Counter(re.findall(r"[%@]\w+", self.program.text))
            if number not in self.recipe.deleted and all(mentions[name] == 1 for name in names):
                self.consider(deleted=self.recipe.deleted | {number})


def shrink(recipe, options, failure):
    search = _Search(recipe, options, failure)
    for step in (search.skip_parts, search.delete_items):
        before = None
        while before is not search.failure:
            before = search.failure
            step()
    return search.failure
