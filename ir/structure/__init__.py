"""A program as its script is written: each loop, function and call once.

The IR's loops are those that rolling found. They are lossless, but need not be the script's: a loop
that writes a file in every 250th step rolls into several, and one that swaps two variables into
half as many iterations. Pictures and listings are made from an `Outline` instead.

    routes      each op's site ─► the calls and loops that lead to it, and its `likeness`
    guessing    loops for the routes of an old trace, whose sites have none
    placing     the routes ─► a tree of places; `drift` says which ops have none of their own
    cursor      follows the ops through that tree, and sees where a loop goes round
    counting    how often each place is reached, and in which iterations
    certainty   which of these counts are sure to be the script's
    frequency   the same in words: "every 250 steps"
    outline     the tree, less all that a reader does not need, as `items`
    repeats     the boxes in it that are copies of another
"""

from graphdh.ir.structure.items import Box, BoxKind, Entry, Item, entries_in
from graphdh.ir.structure.outline import Outline
from graphdh.ir.structure.repeats import repeated_boxes

__all__ = ["Box", "BoxKind", "Entry", "Item", "Outline", "entries_in", "repeated_boxes"]
