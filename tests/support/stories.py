"""A program's outline as nested lists and dictionaries, to compare with what a script says."""

from graphdh.exporters.excerpt import iterations_of
from graphdh.ir.dataflow.attributes import kind_and_verb
from graphdh.ir.structure import BoxKind, Entry, Outline

_LEFT_OUT = "allocate", "view", "fill"


def story(recorded):
    """An entry is its kind, and a box is its count, name or mark with its contents."""
    program = recorded.graph().program if hasattr(recorded, "graph") else recorded
    outline = Outline(program)

    def told(items):
        found = []
        for item in items:
            if isinstance(item, Entry):
                kind, verb = kind_and_verb(outline.ops[item.ops[0]])
                found += [verb if kind == "host call" else kind] * (kind not in _LEFT_OUT)
            elif (inside := told(item.items)) or item.kind is BoxKind.RECURSION:
                found.append(
                    {iterations_of(item) if item.kind is BoxKind.LOOP else item.text: inside}
                )
        return found

    return told(outline.items)
