"""Names that people type. One name may be written with stray spaces, in another case or in another Unicode form."""

import unicodedata
from collections.abc import Collection

# The soft hyphen, zero-width space, marks of direction, word joiner and byte-order mark come along with pasted text.
_WITHOUT_INVISIBLE = str.maketrans("", "", "\u00ad\u200b\u200e\u200f\u202a\u202c\u2060\ufeff")
_NOT_IN_FOLDER_NAMES = '/\\:*?"<>|'  # on Windows, which allows the least
_LONGEST_FOLDER_NAME = 200  # bytes, which leaves room for a prefix and a suffix


def plain_spaces(name: str) -> str:
    """`name` with single, ordinary spaces between its words and none at its ends."""
    return " ".join(name.translate(_WITHOUT_INVISIBLE).split())


def as_seen(name: str) -> str:
    """One spelling for all the ways to write a name that look the same on a screen."""
    return unicodedata.normalize("NFC", plain_spaces(name))


def name_key(name: str) -> str:
    """What is left of a name without its case, stray spaces and Unicode form. Compare names by this."""
    return unicodedata.normalize("NFKC", plain_spaces(name)).casefold()


def matching_names(name: str, known: Collection[str]) -> list[str]:
    """Those of `known` that `name` may stand for: none, one, or several if it is ambiguous.

    The closest spelling wins, so `Ca` and `CA` can be told apart, while `ca` matches both.
    """
    if name in known:
        return [name]
    look_alike = [other for other in known if as_seen(other) == as_seen(name)]
    if look_alike:
        return look_alike
    return [other for other in known if name_key(other) == name_key(name)]


def folder_name(name: str) -> str:
    """A sample's name, fit to name a folder on any system. Raises a ValueError that says why it cannot be."""
    # A name that is already fit stays as it is, since stored results lie under it.
    if not name.isprintable() or name.endswith(" "):
        name = plain_spaces(name)
    if not name:
        raise ValueError("the name is blank. Fill it in")
    for character in name:
        if not character.isprintable():
            raise ValueError(f"{name!r} holds the invisible character U+{ord(character):04X}. Type the name again")
    has_forbidden = any(character in _NOT_IN_FOLDER_NAMES for character in name)
    if has_forbidden or name.startswith(".") or name.endswith("."):
        raise ValueError(f'{name!r} cannot name a folder. Leave out / \\ : * ? " < > | and dots at either end')
    if len(name.encode()) > _LONGEST_FOLDER_NAME:
        raise ValueError(f"the name is longer than {_LONGEST_FOLDER_NAME} bytes. Shorten it")
    return name
