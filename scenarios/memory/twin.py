"""A twin of the official memory server. Like the server, it keeps the graph in one file of JSON Lines."""

import json
from typing import Any

from simrl import State, ToolError

FILE = "memory.jsonl"
FIELDS = {"entity": ("name", "entityType", "observations"), "relation": ("from", "to", "relationType")}

Record = dict[str, Any]


class Memory:
    def __init__(self, state: State) -> None:
        self._files = state.files

    def create_entities(self, entities: list[Record]) -> str:
        # Only names that were there before the call are skipped: a name given twice in one call is stored twice.
        taken = {entity["name"] for entity in self._load("entity")}
        new = [_fields("entity", entity) for entity in entities if entity["name"] not in taken]
        self._save(self._load("entity") + new, self._load("relation"))
        return _shown(new)

    def create_relations(self, relations: list[Record]) -> str:
        old = self._load("relation")
        new = [relation for given in relations if (relation := _fields("relation", given)) not in old]
        self._save(self._load("entity"), old + new)
        return _shown(new)

    def add_observations(self, observations: list[Record]) -> str:
        entities, report = self._load("entity"), []
        for addition in observations:
            name = addition["entityName"]
            if (entity := _named(entities, name)) is None:
                raise ToolError(f"Entity with name {name} not found")
            new = [text for text in addition["contents"] if text not in entity["observations"]]
            entity["observations"] += new
            report.append({"entityName": name, "addedObservations": new})
        self._save(entities, self._load("relation"))
        return _shown(report)

    def delete_entities(self, entityNames: list[str]) -> str:
        self._save(
            [entity for entity in self._load("entity") if entity["name"] not in entityNames],
            [relation for relation in self._load("relation") if not _touches(relation, entityNames)],
        )
        return "Entities deleted successfully"

    def delete_observations(self, deletions: list[Record]) -> str:
        entities = self._load("entity")
        for deletion in deletions:
            if entity := _named(entities, deletion["entityName"]):
                entity["observations"] = [t for t in entity["observations"] if t not in deletion["observations"]]
        self._save(entities, self._load("relation"))
        return "Observations deleted successfully"

    def delete_relations(self, relations: list[Record]) -> str:
        doomed = [_fields("relation", relation) for relation in relations]
        self._save(self._load("entity"), [relation for relation in self._load("relation") if relation not in doomed])
        return "Relations deleted successfully"

    def read_graph(self) -> str:
        return _shown({"entities": self._load("entity"), "relations": self._load("relation")})

    def search_nodes(self, query: str) -> str:
        def mentions(entity: Record) -> bool:
            texts = (entity["name"], entity["entityType"], *entity["observations"])
            return any(query.lower() in text.lower() for text in texts)

        return self._with_relations(list(filter(mentions, self._load("entity"))))

    def open_nodes(self, names: list[str]) -> str:
        return self._with_relations([entity for entity in self._load("entity") if entity["name"] in names])

    def _with_relations(self, entities: list[Record]) -> str:
        names = [entity["name"] for entity in entities]
        return _shown({"entities": entities, "relations": [r for r in self._load("relation") if _touches(r, names)]})

    def _load(self, kind: str) -> list[Record]:
        records = (json.loads(line) for line in (self._files.get(FILE) or "").split("\n") if line.strip())
        return [_fields(kind, record) for record in records if record["type"] == kind]

    def _save(self, entities: list[Record], relations: list[Record]) -> None:
        records = [{"type": "entity"} | e for e in entities] + [{"type": "relation"} | r for r in relations]
        self._files[FILE] = "\n".join(json.dumps(r, ensure_ascii=False, separators=(",", ":")) for r in records)


def _fields(kind: str, record: Record) -> Record:
    return {name: record[name] for name in FIELDS[kind]}


def _named(entities: list[Record], name: str) -> Record | None:
    return next((entity for entity in entities if entity["name"] == name), None)


def _touches(relation: Record, names: list[str]) -> bool:
    return relation["from"] in names or relation["to"] in names


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)
