"""Plain documents for CPT, such as manuals and API references: every token carries loss, and no chat template."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from simrl.core.draws import uniform
from simrl.core.errors import InputError, Place
from simrl.core.files import read_json_lines, read_text, reading
from simrl.core.text import encodable
from simrl.models.sampling import Trajectory

_SUFFIXES = (".txt", ".md", ".rst", ".jsonl")


def read_documents(paths: Sequence[Path]) -> list[str]:
    """Each once, in an order that the files' own does not affect."""
    documents: set[str] = set()
    for path in paths:
        with reading(path, None):
            files = [file for file in path.rglob("*") if file.suffix in _SUFFIXES] if path.is_dir() else [path]
        if not (texts := {text for file in sorted(files) for text in _texts(file) if text.strip()}):
            raise InputError.at(Place(str(path)), f"this holds no text; in a folder, {', '.join(_SUFFIXES)} are read")
        documents |= texts
    return sorted(documents)


def document_examples(
    documents: Sequence[str], tokenizer: Any, length: int, test_share: float
) -> tuple[list[Trajectory], list[Trajectory]]:
    """For training and for testing, in pieces of up to `length` tokens. A document is wholly on one side."""
    tested = {text for text in documents if uniform("test", text) < test_share}
    train: list[Trajectory] = []
    test: list[Trajectory] = []
    for text in documents:
        # A control token that a document spells out stays text.
        ids = [*tokenizer.encode(text, split_special_tokens=True, verbose=False), tokenizer.eos_token_id]
        for start in range(0, len(ids) - 1, max(1, length - 1)):
            piece, rest = Trajectory.starting(ids[start : start + 1]), ids[start + 1 : start + length]
            piece.add_sampled(rest, [0.0] * len(rest))
            (test if text in tested and len(tested) < len(documents) else train).append(piece)
    return train, test


def _texts(file: Path) -> Iterator[str]:
    if file.suffix != ".jsonl":
        yield read_text(file)
        return
    for place, record in read_json_lines(file):
        if not (isinstance(record, dict) and isinstance(record.get("text"), str)):
            raise InputError.at(place, 'expected a document on each line: {"text": "..."}')
        yield encodable(record["text"])
