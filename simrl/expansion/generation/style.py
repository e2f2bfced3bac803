"""The conventions of one generated API: how it names things, and what shape its arguments and replies have."""

from dataclasses import dataclass
from random import Random
from typing import Self

from simrl.expansion.generation.tables import ID_STYLES, Table

_VERBS = {
    "get": ("get", "fetch", "read", "show", "describe", "view"),
    "find": ("find", "search", "lookup", "locate"),
    "list": ("list", "list", "query", "filter", "browse", "search", "find", "get", ""),
    "set": ("set", "update", "change", "edit", "modify"),
    "delete": ("delete", "remove", "erase", "destroy"),
    "create": ("create", "add", "register", "insert"),
    "increase": ("increase", "raise", "increment", "bump"),
    "assign": ("assign", "move", "transfer", "reassign"),
}
_CHOICES = {
    "ids": ID_STYLES,
    "tool_names": ("verb_noun", "verb_noun", "verb_noun", "verbNoun", "noun_verb", "verb-noun", "api_verb_noun"),
    "id_argument": ("id", "id", "{} id", "{} id", "{} ref", "{} key", "{}", "{} number", "ref"),
    "name_argument": ("name", "{}", "{} name"),
    "names": ("short", "short", "full"),
    "updates": ("one field", "one field", "one field", "any fields", "nested"),
    "records": ("rows", "rows", "row", "wrapped"),
    "listed": ("id", "id and name", "id and number", "id and number", "all"),
    "receipts": ("id", "changed", "record", "status", "count", "sentence"),
}


@dataclass(frozen=True)
class Style:
    ids: str
    tool_names: str
    id_argument: str
    name_argument: str
    """In place of `id_argument`, for a table that is keyed by name."""
    names: str
    """Whether a tool's name says which field it filters by, and which table it changes."""
    updates: str
    """How a tool that changes a row takes the new value."""
    records: str
    """How one row is answered."""
    listed: str
    """What a list or a search shows of each row."""
    receipts: str
    """What a write answers."""
    camel_case: bool
    enums: bool
    describes_arguments: bool
    verbs: tuple[tuple[str, str], ...]

    @classmethod
    def draw(cls, rng: Random) -> Self:
        chosen = {name: rng.choice(choices) for name, choices in _CHOICES.items()}
        return cls(
            **chosen,
            camel_case=chosen["tool_names"] == "verbNoun" or rng.random() < 0.1,
            enums=rng.random() < 0.4,
            describes_arguments=rng.random() < 0.3,
            verbs=tuple((meaning, rng.choice(words)) for meaning, words in _VERBS.items()),
        )

    def tool(self, verb: str, noun: str, *, before: str = "", after: str = "") -> str:
        """As in `list`, `unpaid` (before), `orders` and `by customer` (after)."""
        verb = dict(self.verbs).get(verb, verb)
        parts = (noun, verb, before, after) if self.tool_names == "noun_verb" else (verb, before, noun, after)
        first, *rest = " ".join(parts).split()
        match self.tool_names:
            case "verbNoun":
                return first + "".join(map(str.capitalize, rest))
            case "verb-noun":
                return "-".join([first, *rest])
        return "api_" * self.tool_names.startswith("api") + "_".join([first, *rest])

    def key(self, words: str) -> str:
        """The name of an argument, or of a reply's field."""
        first, *rest = words.replace("_", " ").split()
        return first + "".join(map(str.capitalize, rest)) if self.camel_case else "_".join([first, *rest])

    def id_of(self, table: Table) -> str:
        return self.key((self.name_argument if table.is_keyed_by_name else self.id_argument).format(table.entity.noun))
