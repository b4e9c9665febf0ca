"""Named points from a CSV file, as spreadsheets save it."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from io import StringIO
from pathlib import Path

from pipeline.core.errors import BadInputError

SUFFIXES = (".csv", ".tsv", ".txt")

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES, _MOST_HEADER_LINES = 50, 5
_UNITS = r"( (en|in|deg|degrees?|degres?|dd|decima\w*|gps|wgs ?84|n|nord|north|e|est|east))*"
# Each tuple lists the headers of one column, without case or accents, from the likeliest down.
_LONGITUDE = (f"(lon|long|lng|longitude){_UNITS}", f"x{_UNITS}")
_LATITUDE = (f"(lat|latitude){_UNITS}", f"y{_UNITS}")
_PLACE = "(ville|city|town|station|site|commune|localite|lieu|place|zone)s?"
_NAME = ("name|nom", f"nom (de |du )?(la )?{_PLACE}|{_PLACE} name", _PLACE)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_ROW_OF_NUMBERS = re.compile(r"""\d[\s"°]*[,;\t|].*\d""")
# Whole degrees are rare, so three whole numbers in a row are more likely two that were split.
_MAY_BE_SPLIT = re.compile(r"-?\d{1,3},-?\d+,-?\d+")


def read_places(
    path: Path, name_fields: Sequence[str], encoding: str | None
) -> Iterator[tuple[list[str], float, float]]:
    """Yields the parts of each point's name, its longitude or x, and its latitude or y."""
    content = path.read_bytes()
    try:
        text = content.decode(encoding or json.detect_encoding(content)).removeprefix("\ufeff")
    except LookupError:
        raise BadInputError(f"the encoding {encoding!r} is unknown") from None
    lines = StringIO(text, newline=None).readlines()
    try:
        start, separator, header = _find_header(lines)
        x, y = (_column(header, each) for each in (_LONGITUDE, _LATITUDE))
        named = _name_columns(header, name_fields, {x, y})
        rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
        for row in (each for each in rows if any(map(str.strip, each))):
            line, cells = f"line {start + rows.line_num}", row + [""] * len(header)
            if any(map(str.strip, row[len(header) :])):
                raise BadInputError(
                    f"{line} has more fields than the header; put quotes around a name or a "
                    f"number that holds a {separator!r}"
                )
            if not (cells[x] + cells[y]).strip():
                raise BadInputError(f"{line} has no coordinates; add them, or remove that line")
            if separator == "," and _MAY_BE_SPLIT.fullmatch(",".join(cells[min(x, y) :][:3])):
                raise BadInputError(
                    f"{line} may have decimal commas between its commas; write its coordinates "
                    "with a point, as 34.0"
                )
            if not all(parts := [cells[each].strip() for each in named]):
                raise BadInputError(f"{line} has no name")
            yield parts, _number(cells[x], header[x], line), _number(cells[y], header[y], line)
    except csv.Error as error:
        raise BadInputError(f"it is no readable CSV, so check its quotes: {error}") from None


def _find_header(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """Gives the number of its last line, the separator that it shows, and its titles.

    A title can name the coordinates too, so this takes the last such row before any numbers.
    """
    found = None
    for start, line in enumerate(lines[:_MOST_TITLE_LINES]):
        if found and start >= found[0] and _ROW_OF_NUMBERS.search(line):
            break
        for separator in _SEPARATORS:
            rows = csv.reader(
                lines[start : start + _MOST_HEADER_LINES],
                delimiter=separator,
                skipinitialspace=True,
            )
            header = [each.strip() for each in next(rows)]
            if _matches(header, _LONGITUDE) and _matches(header, _LATITUDE):
                found = start + rows.line_num, separator, header
    if found is None:
        raise BadInputError(
            "no line of it names a longitude and a latitude column in words that are known; "
            "give it a header such as name,longitude,latitude"
        )
    while not found[2][-1]:
        found[2].pop()
    return found


def _matches(header: Sequence[str], spellings: Sequence[str]) -> list[int]:
    keys = [_key(each) for each in header]
    found = ([n for n, key in enumerate(keys) if re.fullmatch(each, key)] for each in spellings)
    return next(filter(None, found), [])


def _key(title: str) -> str:
    letters = (x for x in unicodedata.normalize("NFKD", title) if not unicodedata.combining(x))
    return " ".join(re.findall(r"[^\W_]+", "".join(letters).casefold()))


def _column(header: Sequence[str], spellings: Sequence[str]) -> int:
    first, *others = _matches(header, spellings)
    if others:
        raise BadInputError(f"it has both {header[first]!r} and {header[others[0]]!r}; keep one")
    return first


def _name_columns(header: Sequence[str], chosen: Sequence[str], taken: set[int]) -> list[int]:
    if unknown := [name for name in chosen if not _matches(header, [re.escape(_key(name))])]:
        raise BadInputError(f"it has no field {unknown[0]!r}, only {header}")
    if chosen:
        return list(dict.fromkeys(_column(header, [re.escape(_key(name))]) for name in chosen))
    others = [number for number, title in enumerate(header) if number not in taken]
    if len(likely := _matches(header, _NAME) or others) != 1:
        raise BadInputError(
            f"pass --name-field with the field that names its zones, or title it `name`: {header}"
        )
    return likely


def _number(cell: str, title: str, line: str) -> float:
    """No coordinate in degrees has thousands, so a comma is always the decimal mark."""
    text = cell.strip().removesuffix("\N{DEGREE SIGN}").rstrip().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(text):
        raise BadInputError(
            f"{line} has {cell!r} as its {title}; write a decimal number, such as -7.59, that is "
            "negative in the west and the south"
        )
    return float(text.replace(",", "."))
