"""Counts and users' text, as every message and picture writes them."""


def counted(count: int, noun: str) -> str:
    """1 swap, 2,000 swaps."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """The text with control characters spelt out: they steer a terminal, and XML bans most."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
