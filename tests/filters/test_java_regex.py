"""Patterns whose meaning in Java differs from what RE2 or Python would make of the same text."""

import pyarrow as pa
import pytest

from forwarder.errors import ConfigError
from forwarder.filters.java_regex import ValueRegex, name_regex


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("a.b", ["a-b", "aéb"], ["a\nb", "a\rb", "a\u2028b"]),
        ("(?s)a.b", ["a\nb"], ["ab"]),
        ("a$", ["a", "a\n", "a\r\n"], ["a\n\n", "ab"]),
        (r"a\z", ["a"], ["a\n"]),
        (r"\s", ["\x0b"], ["\xa0"]),
        (r"\d\w", ["1a"], ["١a", "1é"]),
        (r"[\h,]", ["\u3000", ","], ["\n"]),
        (r"[^\S]", [" "], ["a"]),
        (r"\p{Alpha}\P{Digit}", ["ab"], ["a1", "éb"]),
        (r"\Qa.[\E+", ["a.[["], ["ab["]),
        (r"\u00e9\x41\0102\uD83D\uDE00", ["éAB😀"], ["eAB"]),
        ("(?i)ab(?<n>c)", ["ABC"], ["ab"]),
    ],
)
def test_both_engines_read_a_pattern_as_java_does(pattern, matching, others):
    texts, expected = matching + others, [True] * len(matching) + [False] * len(others)
    assert ValueRegex(pattern).search(pa.array(texts)).to_pylist() == expected
    assert [bool(name_regex(pattern).search(text)) for text in texts] == expected


@pytest.mark.parametrize("pattern", ["(?<=a)b", r"(a)\1", "(?>a)", "a++", "[a-z&&[^b]]", r"\G", "a\\", "[a"])
def test_what_cannot_run_is_refused(pattern):
    with pytest.raises(ConfigError, match="regular expression") as caught:
        ValueRegex(pattern, "pattern")
    assert caught.value.option == ("pattern",)
