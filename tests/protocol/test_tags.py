import pytest

from protocol.tags import TagPattern


@pytest.mark.parametrize(
    ("pattern", "matched", "unmatched"),
    [
        ("a.b", "a.b", "aab A.b a.b.c"),
        ("a.", "a", "a."),
        ("a*", "a abc", "a.b ba"),
        ("a.*.c", "a.b.c", "a.c a.b.b.c"),
        ("a.*", "a. a.b", "a a.b.c"),
        ("a.**", "a a.b a.b.c", "ab ab.c"),
        ("a**", "a ab.d.e", "ba"),
        ("**.a", "a d.e.a", "ba c.ba"),
        ("**a", "ba d.e.a", "ab"),
        ("**", "a a.b 日本", ""),
        ("a.**.b", "a.b a.x.y.b", "a.xb"),
        ("a.{b,c}.**", "a.b a.c", "a.cd"),
        ("a.{b.**,c}", "a.b a.b.c a.c", "a.c.d"),
        ("a.{**,c}", "a.b.c", "a"),
        ("{a,b{c,d},}x", "ax bcx bdx x", "bx"),
        ("a.b.** a.c", "a.b.c a.c", "a.c.d"),
        (r"a\*\{", "a*{", "ab{"),
        ("a?[b],}", "a?[b],}", "ab ax[b],}"),
        ("/a/", "a", "abc"),
        (r"/(?!a\.).*/", "b.b.c", "a.b.c"),
        ("/a|b/", "ax xb", "xa"),
    ],
)
def test_patterns_match_as_in_fluentd(pattern, matched, unmatched):
    tags = matched.split() + unmatched.split()
    assert list(filter(TagPattern(pattern).matches, tags)) == matched.split()


@pytest.mark.parametrize(
    ("pattern", "complaint"),
    [
        (" ", "empty"),
        ("{a, b}", "not closed"),
        ("a\\", "backslash"),
        ("/(/", "bad tag pattern"),
        ("/a b/", "must end in '/'"),
        ("{" * 40, "nested"),
    ],
)
def test_a_bad_pattern_says_why(pattern, complaint):
    with pytest.raises(ValueError, match=complaint):
        TagPattern(pattern)


def test_a_hostile_tag_causes_no_backtracking():
    assert not TagPattern("**a" * 40 + "b").matches("a" * 1024)
