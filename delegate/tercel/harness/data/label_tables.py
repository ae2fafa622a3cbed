"""Reads labels from text: a number on each line, a file and a number, or a table with a header."""

import csv
import io
import re
from typing import NamedTuple

from tercel.base.errors import TercelError

_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?")
# Without case, spaces and underscores. Where several columns have such a name, the earlier name wins.
_LABEL_NAMES = "label labels labelid labelindex classid classindex classidx class target category categoryid y"
_FILE_NAMES = "path filepath imagepath imgpath file filename files image imagefile imagename img name imageid id"

Row = tuple[int, list[str]]  # with its line's number


class Entry(NamedTuple):
    line: int
    file: str  # empty for a bare label
    label: float


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(line, cells) for line, cells in rows if any(cells)]


def _columns(header: list[str], names: str) -> list[int]:
    squashed = [re.sub("[^a-z]", "", cell.lower()) for cell in header]
    return [squashed.index(name) for name in names.split() if name in squashed]


def _entry(name: str, line: int, file: str, label: str) -> Entry:
    if not _NUMBER.fullmatch(label):
        what = f"has the class {label[:40]!r}, but classes are numbers from 0" if label else "has no class"
        raise TercelError(f"line {line} of {name} {what}")
    return Entry(line, file, float(label))


def _under_header(name: str, header: list[str], rows: list[Row]) -> list[Entry]:
    def best(names: str, is_number: bool) -> int | None:
        found = _columns(header, names)
        fitting = (n for n in found if rows and bool(_NUMBER.fullmatch(rows[0][1][n])) == is_number)
        return next(fitting, found[0] if found and is_number else None)

    rows = [(line, cells + [""] * len(header)) for line, cells in rows if cells != header]
    label, file = best(_LABEL_NAMES, True), best(_FILE_NAMES, False)
    assert label is not None
    if file is None and rows:
        file = next((n for n, cell in enumerate(rows[0][1]) if re.search(r"\.[A-Za-z]{3,4}$", cell)), None)
    return [_entry(name, line, "" if file is None else cells[file], cells[label]) for line, cells in rows]


def _by_position(name: str, rows: list[Row]) -> list[Entry]:
    if rows and rows[0][1][0] == "":  # pandas heads its index with nothing
        rows = [(line, cells[1:]) for line, cells in rows[1:]]
    elif rows and not re.search("[0-9]", "".join(rows[0][1])) and not re.search(r"\.\w", rows[0][1][0]):
        rows = rows[1:]
    entries = []
    for line, cells in rows:
        *files, label = cells[: max((n + 1 for n, cell in enumerate(cells) if cell), default=1)]
        if len(files) > 1:
            raise TercelError(f"line {line} of {name} has {len(files) + 1} columns: head two of them file and label")
        entries.append(_entry(name, line, "".join(files), label))
    return entries


def read_entries(name: str, content: bytes) -> list[Entry]:
    try:
        text = content.decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
        tables = [_rows(text, delimiter) for delimiter in "\t;,"]
    except UnicodeError:
        raise TercelError(f"{name} is not text in UTF-8: save it as that") from None
    except csv.Error as error:
        raise TercelError(f"cannot read {name}: {error}") from error
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    spaced = [(number, [cell.strip('"') for cell in line.rsplit(None, 1)]) for number, line in lines]
    # The separator that sets a number apart in the most rows.
    rows = max([*tables, spaced], key=lambda table: sum(any(map(_NUMBER.fullmatch, cells)) for _, cells in table))
    for table in (rows, *tables):
        top = next((n for n, (_, cells) in enumerate(table) if _columns(cells, _LABEL_NAMES)), None)
        if top is not None and not any(_NUMBER.fullmatch(cell) for _, cells in table[: top + 1] for cell in cells):
            entries = _under_header(name, table[top][1], table[top + 1 :])
            break
    else:
        entries = _by_position(name, rows)
    if odd := [entry for entry in entries if bool(entry.file) != bool(entries[0].file)]:
        what = "names a file, and the first does not" if odd[0].file else "names no file, and the first does"
        raise TercelError(f"line {odd[0].line} of {name} {what}")
    return entries
