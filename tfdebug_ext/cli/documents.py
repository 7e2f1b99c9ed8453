"""Reads notebooks and scripts as people save them, and edits them, keeping every other byte."""

from __future__ import annotations

import codecs
import contextlib
import io
import json
import os
import re
import shutil
import stat
import tempfile
import tokenize
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfdebug_ext.cli import json_places
from tfdebug_ext.model.fix import ChangedCellError, Edit, Fix, apply_fixes
from tfdebug_ext.model.source import Source

MAX_NOTEBOOK_BYTES = 100 * 2**20
MAX_SCRIPT_BYTES = 5 * 2**20


class FileError(Exception):
    """Its text says why a file cannot be read or written."""


@dataclass(frozen=True)
class Cell:
    source: Source
    """Numbered as Run All would number it."""
    may_raise: bool
    """It has the tag `raises-exception`."""
    span: tuple[int, int]
    """Of its source, in the file's text."""


@dataclass(frozen=True)
class Document:
    path: Path
    data: bytes
    codec: str
    cells: tuple[Cell, ...] | None
    """None for a script."""

    @property
    def text(self) -> str:
        return self.data.decode(self.codec)

    @property
    def sources(self) -> list[Source]:
        if self.cells is not None:
            return [cell.source for cell in self.cells]
        # As Python reads it, and so as the fixes count its characters.
        text = re.sub(r"\r\n?", "\n", self.text)
        return [Source(text.removesuffix("\n") + "\n", file=os.path.abspath(self.path))]


def read(path: Path) -> Document:
    suffix = path.suffix.lower()
    limit = MAX_NOTEBOOK_BYTES if suffix == ".ipynb" else MAX_SCRIPT_BYTES
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise FileError("it is not a file; name each notebook or script")
        if suffix not in (".ipynb", ".py", ""):
            raise FileError("it is neither a notebook (.ipynb) nor a script (.py)")
        if status.st_size > limit:
            advice = "; clear its outputs" if suffix == ".ipynb" else ""
            raise FileError(f"it is larger than {limit // 2**20} MiB{advice}")
        return _parse(path, path.read_bytes())
    except OSError as error:
        raise FileError(f"it cannot be read: {error.strerror}") from None


def _parse(path: Path, data: bytes) -> Document:
    return (_notebook if path.suffix.lower() == ".ipynb" else _script)(path, data)


def _script(path: Path, data: bytes) -> Document:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FileError("it is saved as UTF-16, which Python cannot run; save it as UTF-8")
    try:
        codec = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        data.decode(codec)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(data, str(path), "exec", dont_inherit=True)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(
            f"line {line} is not {error.encoding}; save it as UTF-8, or declare its encoding"
        ) from None
    except (SyntaxError, ValueError, LookupError, RecursionError, MemoryError) as error:
        where = f"line {error.lineno}: " if isinstance(error, SyntaxError) and error.lineno else ""
        raise FileError(f"it is not valid Python: {where}{getattr(error, 'msg', error)}") from None
    return Document(path, data, codec, None)


def _notebook(path: Path, data: bytes) -> Document:
    if not data.strip():
        raise FileError("it is empty")
    # These codecs keep a byte-order mark as a character, so that it is written back.
    codec = json.detect_encoding(data).removesuffix("-sig")
    if codec in ("utf-16", "utf-32"):
        codec += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
    try:
        text = data.decode(codec)
        notebook = json.loads(text.removeprefix("\ufeff"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(f"line {line} is not {error.encoding}, as a notebook must be") from None
    except (ValueError, RecursionError) as error:
        conflict = re.search(r"^<{7} ", text, re.MULTILINE)
        reason = "it has a merge conflict" if conflict else "its JSON is damaged or cut short"
        raise FileError(f"{reason}: {error}") from None
    version = _get(notebook, "nbformat")
    if version not in (3, 4):
        found = "not a notebook" if version is None else f"in nbformat {version!r:.20}"
        raise FileError(f"it is {found}; nbformat 3 and 4 can be read")
    metadata = notebook.get("metadata")
    language = _get(metadata, "kernelspec", "language") or _get(metadata, "language_info", "name")
    if language and "python" not in str(language).lower():
        raise FileError(f"its language is {language!s:.20}, not Python")
    return Document(path, data, codec, tuple(_cells(text, version)))


def _get(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _objects_in(text: str, start: int, key: str) -> list[int]:
    """Where the objects of the list under `key` start."""
    span = json_places.members(text, start).get(key)
    starts = (
        [a for a, _ in json_places.items(text, span[0])] if span and text[span[0]] == "[" else None
    )
    if starts is None or any(text[a] != "{" for a in starts):
        raise FileError(f"it is damaged: it has no list of {key}")
    return starts


def _cells(text: str, version: int) -> list[Cell]:
    sheets = [0] if version == 4 else _objects_in(text, 0, "worksheets")
    key, cells = "source" if version == 4 else "input", list[Cell]()
    for index, start in enumerate(a for sheet in sheets for a in _objects_in(text, sheet, "cells")):
        spans = json_places.members(text, start)
        cell = {n: json.loads(text[a:b]) for n, (a, b) in spans.items() if n != "outputs"}
        if cell.get("cell_type") != "code":
            if isinstance(cell.get("cell_type"), str):
                continue
            raise FileError(f"it is damaged: cell {index + 1} has no type")
        lines: Any = cell.get(key) if isinstance(cell.get(key), list) else [cell.get(key)]
        if not all(isinstance(line, str) for line in lines):
            raise FileError(f"it is damaged: the source of cell {index + 1} is not text")
        if (code := _joint(lines, version).join(lines)).strip():
            tags = _get(cell, "metadata", "tags")
            may_raise = isinstance(tags, list) and "raises-exception" in tags
            cells.append(Cell(Source(code, len(cells) + 1), may_raise, spans[key]))
    return cells


def _joint(lines: Any, version: int) -> str:
    """Early files of nbformat 3 leave the line ends out."""
    return "\n" if version == 3 and lines and not lines[0].endswith(("\n", "\r")) else ""


# Editing


def fixed(document: Document, fixes: Sequence[Fix]) -> Document:
    """Nothing is written. The result is read back, and must hold just what the fixes meant."""
    texts = {source.place: source.text for source in document.sources}
    edits = list(dict.fromkeys(edit for fix in fixes for edit in fix.edits))
    edits.sort(key=lambda edit: (edit.start, edit.end, edit.order))
    text = document.text
    try:
        wanted = texts | apply_fixes(fixes, texts)
        if text.encode(document.codec) != document.data:
            raise FileError(f"its {document.codec} would not be written back byte for byte")
        if document.cells is None:
            text = _edit_script(text, edits)
        for cell in reversed(document.cells or ()):
            if own := [edit for edit in edits if edit.cell == cell.source.cell]:
                text = _edit_cell(text, cell, own)
        result = _parse(document.path, text.encode(document.codec))
    except ChangedCellError:
        raise FileError("it has changed since it was read") from None
    except UnicodeEncodeError:
        raise FileError(f"the fix has characters that {document.codec} lacks") from None
    if {source.place: source.text for source in result.sources} != wanted:
        raise FileError("it is laid out in a way that cannot be edited; save it again")
    return result


def _splice(
    text: str, at: Sequence[int], edits: Sequence[Edit], spell: Callable[[str], str]
) -> str:
    """`at` has the place in the text of each character that the edits count, and of their end."""
    for edit in reversed(edits):
        text = text[: at[edit.start]] + spell(edit.text) + text[at[edit.end] :]
    return text


def _edit_script(text: str, edits: Sequence[Edit]) -> str:
    ends = re.findall(r"\r\n|\r|\n", text)
    newline = max(dict.fromkeys(ends), key=ends.count, default="\n")
    added = "" if text.endswith(("\n", "\r")) else newline
    text += added
    at = [found.start() for found in re.finditer(r"\r\n|.|\Z", text, re.DOTALL)]
    return _splice(text, at, edits, lambda new: new.replace("\n", newline)).removesuffix(added)


def _edit_cell(text: str, cell: Cell, edits: Sequence[Edit]) -> str:
    is_list = text[cell.span[0]] == "["
    strings = list(json_places.items(text, cell.span[0])) if is_list else [cell.span]
    characters = [json_places.characters(text, *string) for string in strings]
    bare = sum(map(len, characters)) < len(cell.source.text)
    at = []
    for own, string in zip(characters, strings, strict=True):
        at += own + ([string[1] - 1] if bare or string is strings[-1] else [])
    gap = (
        text[strings[0][1] : strings[1][0]]
        if strings[1:]
        else "," + text[cell.span[0] + 1 : strings[0][0]]
    )
    newline = ("\\n" if not bare else "") + (f'"{gap}"' if is_list else "")

    def spell(new: str) -> str:
        lines = new.split("\n")
        return newline.join(json.dumps(line, ensure_ascii=text.isascii())[1:-1] for line in lines)

    return _splice(text, at, edits, spell)


def write(old: Document, new: Document) -> None:
    """All or nothing, and through a link."""
    path, temporary = old.path.resolve(), None
    try:
        status = path.stat()
        if not status.st_mode & stat.S_IWUSR or not os.access(path, os.W_OK):
            raise FileError("it is read-only")
        handle, temporary = tempfile.mkstemp(prefix=".tfcheck-", dir=path.parent)
        with os.fdopen(handle, "wb") as file:
            file.write(new.data)
            file.flush()
            os.fsync(handle)
        with contextlib.suppress(OSError, AttributeError):
            os.chown(temporary, status.st_uid, status.st_gid)
        shutil.copymode(path, temporary)
        if path.read_bytes() != old.data:
            raise FileError("it has changed since it was read")
        os.replace(temporary, path)
    except OSError as error:
        raise FileError(f"it cannot be written: {error.strerror}") from None
    finally:
        if temporary:
            Path(temporary).unlink(missing_ok=True)
