"""The rules of the `rename` filter. Each maps all the names of a row to new ones."""

import string
from collections.abc import Callable
from typing import Literal, Self, TypeAlias

from pydantic import Field, model_validator

from forwarder.config.options import Options
from forwarder.filters.java_regex import name_regex, name_replacement

Rule: TypeAlias = Callable[[list[str]], list[str]]

_CHARACTER_TYPES = {"a-z": string.ascii_lowercase, "A-Z": string.ascii_uppercase, "0-9": string.digits}
_OPTIONS_OF = {
    "truncate": {"max_length"},
    "regex_replace": {"match", "replace"},
    "character_types": {"pass_types", "pass_characters", "replace"},
    "first_character_types": {"pass_types", "pass_characters", "replace", "prefix"},
    "unique_number_suffix": {"delimiter", "digits", "max_length", "offset"},
}


class RuleOptions(Options):
    rule: Literal[
        "lower_to_upper",
        "upper_to_lower",
        "truncate",
        "regex_replace",
        "character_types",
        "first_character_types",
        "unique_number_suffix",
    ] = Field(description="What to do with every name.")
    max_length: int | None = Field(
        None, gt=0, description="The longest name: 128 for `truncate`, no limit for `unique_number_suffix`."
    )
    match: str | None = Field(None, description="For `regex_replace`: a Java regular expression.")
    replace: str | None = Field(
        None,
        description="What replaces each match (`$1` is a group), or each character that does not pass "
        "(`_` for `character_types`).",
    )
    pass_types: list[Literal["a-z", "A-Z", "0-9"]] = Field(
        [], description="The kinds of character that pass."
    )
    pass_characters: str = Field("", description="Further characters that pass.")
    prefix: str | None = Field(
        None, description="For `first_character_types`: put before a first character that does not pass."
    )
    delimiter: str = Field("_", pattern=r"^\D$", description="The character between a name and its number.")
    digits: int | None = Field(None, gt=0, le=100, description="Pad the number with zeros to this width.")
    offset: int = Field(1, ge=0, description="The number that the first of equal names stands for.")

    @model_validator(mode="after")
    def _fits_rule(self) -> Self:
        if foreign := self.model_fields_set - {"rule"} - _OPTIONS_OF.get(self.rule, set()):
            raise ValueError(f"the rule {self.rule} has no option '{min(foreign)}'")
        if self.rule == "regex_replace":
            if self.match is None or self.replace is None:
                raise ValueError("the rule regex_replace needs 'match' and 'replace'")
        elif any(text is not None and len(text) != 1 for text in (self.replace, self.prefix)):
            raise ValueError("'replace' and 'prefix' must be one character")
        if self.rule == "first_character_types" and (self.replace is None) == (self.prefix is None):
            raise ValueError("the rule first_character_types needs exactly one of 'replace' and 'prefix'")
        shortest = max(8, (self.digits or 0) + 1)
        if self.rule == "unique_number_suffix" and (self.max_length or shortest) < shortest:
            raise ValueError(f"'max_length' must be at least {shortest}, to leave room for a number")
        return self


def make_rule(options: RuleOptions, *option: str | int) -> Rule:
    if options.rule == "unique_number_suffix":
        return lambda names: _number_repeats(names, options)
    rename = _name_rule(options, option)
    return lambda names: [rename(name) for name in names]


def _name_rule(options: RuleOptions, option: tuple[str | int, ...]) -> Callable[[str], str]:
    passing = set(options.pass_characters).union(*(_CHARACTER_TYPES[kind] for kind in options.pass_types))
    match options.rule:
        case "lower_to_upper":
            return str.upper
        case "upper_to_lower":
            return str.lower
        case "truncate":
            return lambda name: name[: options.max_length or 128]
        case "regex_replace":
            regex = name_regex(options.match or "", *option, "match")
            template = name_replacement(options.replace or "", regex, *option, "replace")
            return lambda name: regex.sub(template, name)
        case "character_types":
            return lambda name: "".join(c if c in passing else options.replace or "_" for c in name)
    if (prefix := options.prefix) is not None:
        return lambda name: name if not name or name[0] in passing else prefix + name
    return lambda name: name if not name or name[0] in passing else f"{options.replace}{name[1:]}"


def _number_repeats(names: list[str], options: RuleOptions) -> list[str]:
    given = set(names)
    taken: dict[str, None] = {}
    next_number: dict[str, int] = {}
    for name in names:
        unique = name[: options.max_length]
        number = next_number.get(name, options.offset)
        if unique not in taken:
            number = options.offset + 1
        else:
            while unique in taken or unique in given:
                suffix = options.delimiter + str(number).zfill(options.digits or 0)
                unique = name[: options.max_length and options.max_length - len(suffix)] + suffix
                number += 1
        next_number[name] = number
        taken[unique] = None
    return list(taken)
