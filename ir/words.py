"""Counts and users' text, as every message and picture writes them."""


def counted(count: int, noun: str) -> str:
    """1 swap, 2,000 swaps."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def ordinal(number: int) -> str:
    """1st, 12th, 1,002nd."""
    last = 0 if 11 <= number % 100 <= 13 else number % 10
    return f"{number:,}" + {1: "st", 2: "nd", 3: "rd"}.get(last, "th")


def printable(text: str) -> str:
    """The text with control characters spelt out: they steer a terminal, and XML bans most."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
