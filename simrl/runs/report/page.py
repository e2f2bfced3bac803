"""Writes a page as one file, which holds all that it needs."""

import os
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from simrl.core.errors import InputError, Place
from simrl.core.files import read_text, writing, written_whole
from simrl.runs.profile import read_profile
from simrl.runs.report.packs import packed
from simrl.runs.report.parts import Page, colours
from simrl.runs.report.profile_page import profile_page
from simrl.runs.report.run_page import run_page
from simrl.runs.store import FILE_NAME

_ASSETS = Path(__file__).parent / "assets"
_UPLOT = Path(__file__).parent / "vendor" / "uplot"
_SCRIPTS = ("dom.js", "address.js", "scores.js", "charts.js", "episode.js", "browser.js")
"""In this order they make one module."""
_MARK = b'<meta name="generator" content="simrl report">'


def write_report(sources: Sequence[Path], path: Path, episodes: int) -> None:
    """Each source is a run or a folder of runs; or else each is a file of `simrl eval --out`."""
    check_writable(path, "--out")
    files = [source for source in sources if source.is_file() and source.name not in (FILE_NAME, "summary.json")]
    if files and (others := [source for source in sources if source not in files]):
        cause = f"this is not a file of `simrl eval --out`, as {files[0]} is taken to be; a page shows those or runs"
        raise InputError.at(Place(str(others[0])), cause if others[0].exists() else "no such file")
    write_page(profile_page(read_profile(files), episodes) if files else run_page(sources, episodes), path)


def check_writable(path: Path, flag: str) -> None:
    """Before the work that the page is to show."""
    if path.exists() and not _is_report(path):
        raise InputError.at(Place(str(path)), f"this exists and is not a simrl report; name another file with {flag}")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError.at(Place(str(path)), f"cannot write the report: {folder} is no folder that can be written to")


def write_page(page: Page, path: Path) -> None:
    text = _render(page)
    with writing(path, "the report"), written_whole(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK in file.read(512)


def _render(page: Page) -> str:
    library = f"/*\n{read_text(_UPLOT / 'LICENSE')}\n*/\n{read_text(_UPLOT / 'uPlot.iife.min.js')}"
    script = "\n".join([library, *(read_text(_ASSETS / name) for name in _SCRIPTS)])
    loader = FileSystemLoader(_ASSETS)
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters["packed"] = packed
    jinja.globals |= {"page": page, "colours": colours(page.meanings)}
    return jinja.get_template("page.html.j2").render(
        style=read_text(_UPLOT / "uPlot.min.css") + read_text(_ASSETS / "style.css"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
