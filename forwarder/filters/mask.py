"""The `mask` filter. A value that does not fit its rule is masked whole."""

from dataclasses import dataclass
from typing import Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from forwarder import pages
from forwarder.config.options import Options, note
from forwarder.filters.casts import Convert, is_binary, plain_type
from forwarder.filters.in_place import Edit, InPlaceFilter
from forwarder.filters.java_regex import LINE_BREAKS, ValueRegex
from forwarder.filters.java_text import column_text, values_text
from forwarder.filters.nested import paths
from forwarder.filters.nested.values import NIL, is_container, not_nil, packed, typed
from forwarder.formats.arrays import only_where
from forwarder.records import Kind

_END = 2**31 - 1
_ENDS_IN_A_DOMAIN = r"@[^@\s\p{Z},;(]*\s*\z"


class MaskRuleOptions(Options):
    type: Literal["all", "email", "regex", "substring"] = Field("all", description="What to hide.")
    length: int | None = Field(None, le=4096, description="A fixed number of asterisks, except for `regex`.")
    pattern: str | None = Field(None, min_length=1, description="For `regex`: a Java regular expression.")
    keep_unmatched: bool = Field(
        False, description="For `regex`: let a value with no match stay clear, instead of masking it whole."
    )
    start: int | None = Field(None, ge=0, lt=_END, description="For `substring`: where to start, from 0.")
    end: int | None = Field(None, gt=0, le=_END, description="For `substring`: the first character to keep.")

    @model_validator(mode="after")
    def _fits_type(self) -> Self:
        if self.type == "regex" and self.pattern is None:
            raise ValueError("the type regex needs a 'pattern'")
        if self.type == "regex" and "keep_unmatched" not in self.model_fields_set:
            note("mask: a value in which 'pattern' finds nothing is masked whole; see keep_unmatched")
        if self.type == "substring" and (self.start or 0) >= (self.end or _END):
            raise ValueError("'end' must be greater than 'start'")
        return self


class MaskPathOptions(MaskRuleOptions):
    key: str = Field(description="A JSONPath from the column's value, such as `$.user.email`.")


class MaskColumnOptions(MaskRuleOptions):
    name: str = Field(description="A column, or a JSONPath such as `$.payload.email`.")
    paths: list[MaskPathOptions] = Field([], description="The places to mask inside a JSON value.")


class MaskOptions(Options):
    columns: list[MaskColumnOptions] = Field(description="The columns to mask.")


class _Rule:
    def __init__(self, options: MaskRuleOptions, *option: str | int) -> None:
        self._options = options
        self._stars = "*" * (options.length or 0)
        self._regex = (
            ValueRegex(options.pattern or "", *option, "pattern") if options.type == "regex" else None
        )

    def whole(self, text: pa.Array) -> pa.Array:
        if self._stars:
            return pc.if_else(text.is_valid(), self._stars, None)
        stars = pc.binary_repeat("*", pc.utf8_length(text))
        broken = pc.match_substring_regex(text, f"[{LINE_BREAKS}]")
        if not broken.true_count:
            return stars
        return pc.coalesce(
            pc.replace_substring_regex(only_where(broken, text), f"[^{LINE_BREAKS}]", "*"), stars
        )

    def text(self, text: pa.Array) -> pa.Array:
        if self._regex:
            masked = self._regex.replace(text, "*")
            if self._options.keep_unmatched:
                return masked
            # A pattern such as \d* matches any text, and may still hide none of it.
            untouched = pc.equal(self._regex.replace(text, ""), text)
            return pc.coalesce(self.whole(only_where(untouched, text)), masked)
        if self._options.type == "all":
            return self.whole(text)
        if self._options.type == "email":
            addresses = only_where(pc.match_substring_regex(text, _ENDS_IN_A_DOMAIN), text)
            parts = pc.split_pattern(addresses, "@", max_splits=1, reverse=True)
            before, hidden = "", pc.list_element(parts, 0)
            after = pc.binary_replace_slice(pc.list_element(parts, 1), 0, 0, "@")
        else:
            start, end = self._options.start or 0, self._options.end or _END
            before, hidden, after = (
                pc.utf8_slice_codeunits(text, *bounds) for bounds in ((0, start), (start, end), (end, _END))
            )
        masked = pc.binary_join_element_wise(
            before, self.whole(only_where(pc.not_equal(hidden, ""), hidden)), after, ""
        )
        return pc.coalesce(masked, self.whole(only_where(masked.is_null(), text)))

    def nested(self, raw: pa.Array) -> pa.Array:
        values = typed(raw)
        text = values_text(values)
        opaque = pc.greater(values.kinds, int(Kind.STRING))  # The rule was not written for their text.
        return packed(pc.coalesce(self.whole(only_where(opaque, text)), self.text(text)))

    def nested_whole(self, raw: pa.Array) -> pa.Array:
        return packed(self.whole(values_text(typed(raw))))

    def at(self, raw: pa.Array, path: paths.Path) -> pa.Array:
        return paths.update(
            raw,
            paths.all_rows(raw),
            path,
            change=lambda found, _: self.nested(found).fill_null(NIL),
            hide=lambda text, _: self.nested_whole(text),
        )


@dataclass
class _Mask(Edit):
    rule: _Rule
    inner: list[tuple[paths.Path, _Rule]]

    def bind(self, field: pa.Field) -> tuple[pa.Field, Convert]:
        if pages.is_json(field):
            return field, lambda text: paths.edit_json(
                text, lambda raw: pc.coalesce(self.nested(not_nil(raw)), raw)
            )
        type = plain_type(field.type)
        mask = (
            self.rule.whole if self.inner or is_binary(type) or pa.types.is_nested(type) else self.rule.text
        )
        return pages.column(field.name, "string"), lambda values: mask(column_text(values))

    def nested(self, raw: pa.Array) -> pa.Array:
        if not self.inner:
            return self.rule.nested(raw)
        # Text may well hold JSON, which the paths cannot reach into.
        scalars = only_where(pc.invert(is_container(raw)), raw)
        raw = pc.coalesce(self.rule.nested_whole(scalars), raw)
        for path, rule in self.inner:
            raw = rule.at(raw, path)
        return raw

    def out_of_reach(self, raw: pa.Array) -> pa.Array:
        return self.rule.nested_whole(raw)


class MaskFilter(InPlaceFilter):
    options: MaskOptions

    def __init__(self, options: MaskOptions) -> None:
        super().__init__(options)
        self._edits = [_edit(column, position) for position, column in enumerate(options.columns)]


def _edit(column: MaskColumnOptions, position: int) -> Edit:
    inner = []
    for number, entry in enumerate(column.paths):
        option = ("columns", position, "paths", number)
        inner.append((paths.parse_path(entry.key, *option, "key"), _Rule(entry, *option)))
    return _Mask(column.name, position, _Rule(column, "columns", position), inner)
