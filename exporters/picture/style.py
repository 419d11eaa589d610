"""How each kind of card looks.

The hues are Okabe and Ito's blue, orange and reddish purple, which stay apart under the common
kinds of colour blindness. Nothing rests on hue alone: kinds differ in outline and in lightness, and
a card on the device says so.
"""

from __future__ import annotations

from typing import NamedTuple

from graphdh.exporters.picture import cards

PAPER, INK, FAINT, RULE = "#ffffff", "#1c2128", "#57606a", "#c4cad1"
STRETCH, LOOP, LOOP_RULE = "#f7f8fa", "#fdfcf5", "#3d444d"
HOST, HOST_SOLID, HOST_TINT, ON_HOST = "#0072b2", "#0a68a1", "#dcedf8", "#fefeff"
DEVICE, DEVICE_SOLID, DEVICE_TINT, ON_DEVICE = "#b86e00", "#f0ad2e", "#fdefd0", "#241a00"
TRANSFER, TRANSFER_TINT = "#a2477b", "#f7e1ee"
FUNCTION, FUNCTION_RULE = "#f1f8f4", "#2a7a5c"
SOMETIMES, SOMETIMES_TINT = "#6b3fa0", "#f3eefa"
SEVERITIES = {"error": "#c4161c", "warning": "#bc4c00", "note": "#6e5a00"}


class Appearance(NamedTuple):
    meaning: str
    """What the legend calls it; empty if the card explains itself."""
    fill: str
    outline: str
    ink: str = INK
    faint: str = FAINT
    rounded: bool = False
    dashed: bool = False
    width: float = 1


def line_colour(side: str) -> str:
    return HOST if side == "host" else DEVICE


def appearance(card: cards.Card) -> Appearance:
    line = line_colour(card.side)
    solid, tint, ink = (
        (HOST_SOLID, HOST_TINT, ON_HOST)
        if card.side == "host"
        else (DEVICE_SOLID, DEVICE_TINT, ON_DEVICE)
    )
    if card.kind == "kernel":
        return Appearance(f"{card.side} kernel", solid, line, ink, ink)
    if card.kind in ("upload", "download"):
        return Appearance("transfer", TRANSFER_TINT, TRANSFER, rounded=True, width=2)
    if card.kind in ("exchange", "fill", "swap"):
        return Appearance(f"other {card.side} op", tint, line)
    if card.kind in (cards.CARRIED, cards.INPUT):
        return Appearance("array", PAPER, line, rounded=True)
    if card.kind in (cards.ARRAYS, cards.QUIET):
        return Appearance("", PAPER, RULE, FAINT)
    if card.kind in (cards.CALL, cards.RECURSION):
        return frame_appearance(card.boxes[0].kind.replace("recursion", "function"))
    if card.kind == cards.FOLD:
        return Appearance("", STRETCH, FAINT)
    return Appearance("script", PAPER, line, dashed=True)


def frame_appearance(kind: str) -> Appearance:
    """For a section of this kind."""
    return {
        "loop": Appearance("", LOOP, LOOP_RULE, rounded=True, width=1.5),
        "function": Appearance("", FUNCTION, FUNCTION_RULE, rounded=True, width=1.2),
        "sometimes": Appearance("", "none", SOMETIMES, rounded=True, dashed=True),
    }.get(kind, Appearance("", STRETCH, RULE, FAINT, rounded=True, width=0.75))
