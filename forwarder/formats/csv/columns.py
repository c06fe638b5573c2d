"""Columns of text to the declared types."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from forwarder.formats.arrays import only_where
from forwarder.formats.csv.options import CsvOptions
from forwarder.formats.text import parse_text
from forwarder.log import log
from forwarder.pages import column

_LEADING_ZERO = r"\A\s*[-+]?0\d"
_LIKE_A_CODE = {"long": _LEADING_ZERO, "double": rf"{_LEADING_ZERO}|\A\s*[-+]?\d{{16,}}\s*$"}
_EXPECTED = {
    "boolean": "a boolean",
    "long": "a long (a 64-bit integer)",
    "double": "a double",
    "json": "JSON",
}
_SHOWN = 60
_ZEROS_LOST = "numbers such as 007 lose their zeros; declare codes as strings, or set exact_numbers"


class TypedColumn:
    def __init__(self, options: CsvOptions, position: int) -> None:
        declared = options.columns[position]
        self._options = options
        self._type = declared.type
        self._watches_zeros = self._type == "long" and "exact_numbers" not in options.model_fields_set
        self._timestamps = options.timestamp_parser(declared, position)
        self.field = column(declared.name, self._type, declared.format if self._type == "timestamp" else None)

    def convert(self, text: pa.Array) -> pa.Array:
        """Null where the text is null or does not convert."""
        if self._type in _LIKE_A_CODE:
            text = self._plain_numbers(text)
            if self._options.exact_numbers:
                text = self._without_codes(text)
            elif self._watches_zeros and self._without_codes(text).null_count > text.null_count:
                self._watches_zeros = False
                log.warning(_ZEROS_LOST, column=self.field.name)
        return parse_text(text, self._type, self._timestamps)

    def _without_codes(self, text: pa.Array) -> pa.Array:
        pattern = _LIKE_A_CODE[self._type]
        # Short values that begin with 1 to 9 are most, and need not meet the slow pattern.
        doubtful = pc.or_(pc.less(text, "1"), pc.greater(pc.binary_length(text), 15))
        if not pc.match_substring_regex(text.filter(doubtful), pattern).true_count:
            return text
        return only_where(pc.invert(pc.match_substring_regex(text, pattern)), text)

    def _plain_numbers(self, text: pa.Array) -> pa.Array:
        separator, mark = self._options.thousands_separator, self._options.decimal_mark
        if separator:
            group = rf"\x{{{ord(separator):x}}}"
            grouped = rf"\A[-+]?[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:[{mark}]\d*)?\z"
            valid = pc.match_substring_regex(text, rf"{grouped}|\A[^{group}]*\z")
            text = pc.replace_substring(only_where(valid, text), separator, "")
        if mark == ",":  # A point is then no decimal mark, and 1.234 must not pass for one.
            text = pc.replace_substring(only_where(pc.invert(pc.match_substring(text, ".")), text), ",", ".")
        return text

    def problem(self, value: str) -> str:
        """Why this value did not convert."""
        shown = repr(value[:_SHOWN]) + ("..." if len(value) > _SHOWN else "")
        expected = (
            f"a time in the format '{self._timestamps.format}'" if self._timestamps else _EXPECTED[self._type]
        )
        if self._options.exact_numbers and re.search(_LIKE_A_CODE.get(self._type, "(?!)"), value):
            return f"column '{self.field.name}': {shown} would lose digits as a number; declare it a string"
        return f"column '{self.field.name}': {shown} is not {expected}{self._hint(value)}"

    def _hint(self, value: str) -> str:
        if value == self.field.name:
            return "; if this line is the header, raise skip_header_lines"
        if not value:
            return '; null_string: "" would make it null'
        if value != value.strip(" ") and not self._options.trim_if_not_quoted:
            return "; trim_if_not_quoted strips spaces"
        if value.upper() in ("NULL", "\\N", "NA", "N/A", "#N/A", "NONE", "-"):
            return "; if it means no value, set null_string"
        if self._type in _LIKE_A_CODE and re.fullmatch(r"[-+]?\d+(?:[,.' \xa0\u202f]\d+)+", value):
            return "; check the type, decimal_mark and thousands_separator"
        return ""
