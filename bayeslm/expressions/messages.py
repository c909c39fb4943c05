"""Users' text and names, made fit for an error message."""

import difflib
from collections.abc import Iterable, Sequence


def shorten(text: object, width: int = 80) -> str:
    """Text cut to fit in a message, with control characters made visible."""
    whole = str(text)
    cut = whole if len(whole) <= width else whole[: width - 3] + "..."
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in cut)


def listed(names: Sequence[str], most: int = 8) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def suggest(name: object, options: Iterable[object]) -> str:
    """Sentences for an error message: the option closest to ``name``, and the first few."""
    known = [str(option) for option in options]
    if not known:
        return "There are none to choose from."
    folded = {option[:80].casefold(): option for option in known[:5000]}
    close = difflib.get_close_matches(str(name)[:80].casefold(), folded, n=1)
    guess = f"Did you mean '{shorten(folded[close[0]])}'? " if close else ""
    return f"{guess}Known: {listed([shorten(option, 40) for option in known[:20]] + known[20:], 20)}."
