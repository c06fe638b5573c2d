import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from forwarder.config.document import dump_config, parse_config, read_config
from forwarder.config.options import Options, Secret, parse_options
from forwarder.errors import ConfigError


def refusal(text):
    with pytest.raises(ConfigError) as caught:
        parse_config(text, "job.yml")
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("12", 12), ("-3", -3), ("0.5", 0.5), ("true", True), ("False", False), ("~", None), ("", None)],
        *[("TRUE", "TRUE"), ("yes", "yes"), ("off", "off"), ("2024-01-31", "2024-01-31"), ("'12'", "12")],
        *[("!!str 12", "12"), ("=", "=")],
    ],
)
def test_scalars(text, value):
    read = parse_config(f"a: {text}", "job.yml")["a"]
    assert (read, type(read)) == (value, type(value))


class Example(Options):
    text: str = ""
    password: Secret | None = None
    count: int = 0
    ratio: float = 0


@pytest.mark.parametrize(
    "text",
    ["0123", "1e3", "1_000", "07:00:00", "17:00:00", "1.50", "1.5", "0x1F", "+1", "-0", ".inf", "9" * 30],
)
def test_text_options_get_what_was_typed(text):
    options = parse_options(Example, parse_config(f"text: {text}\npassword: {text}", "job.yml"))
    assert (options.text, options.password.get_secret_value()) == (text, text)


def test_numeric_options_take_other_spellings():
    options = parse_options(Example, parse_config("count: 1_000\nratio: 1e3", "job.yml"))
    assert (options.count, options.ratio) == (1000, 1000.0)


def test_a_repeated_key_names_both_lines():
    assert (
        refusal("in:\n  a: 1\n  b: 2\n  a: 3") == "job.yml:4: 'a' is given twice; the first is at job.yml:2"
    )


def test_own_keys_and_earlier_maps_win_a_merge():
    config = parse_config("x: &x {a: 1, b: 1}\ny: &y {b: 2, c: 2}\nz:\n  a: 3\n  <<: [*x, *y]", "job.yml")
    assert config["z"] == {"a": 3, "b": 1, "c": 2}
    assert config["z"].locations == {"a": "job.yml:4", "b": "job.yml:1", "c": "job.yml:2"}


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "job.yml").write_bytes(
        b"\xef\xbb\xbf---\r\nin:\r\n  a:\t1\t\r\n  b: |\r\n    x\r\n    y\r\n---\r\n"
    )
    assert read_config(tmp_path / "job.yml") == {"in": {"a": 1, "b": "x\ny\n"}}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_named(tmp_path, encoding):
    (tmp_path / "job.yml").write_text("a: caf\xe9" if encoding == "cp1252" else "a: b", encoding=encoding)
    with pytest.raises(ConfigError, match="job.yml:1: .*save the file as UTF-8"):
        read_config(tmp_path / "job.yml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("in:\n\ttype: file", "tab"),
        ("in:\n\xa0\xa0type: file", "non-breaking"),
        ("in:\n  type:\xa0file\n  b: 1", "non-breaking"),
        ("in:\n  type: file\xa0", "non-breaking"),
        ("in:\n  type: “file”", "typographic quote"),
        ("in:\n  parser: {delimiter: ‘,’}", "typographic quote"),
        ("in:\n  format: %Y-%m-%d", "needs quotes"),
        ("in:\n  host: {{ env.HOST }}", ".liquid"),
        ("in: &a\n  self: *a", "refers to itself"),
        ("a: 1\nb: " + "[" * 200 + "]" * 200, "levels deep"),
        ("a: 1\n--- {b: 2}", "second YAML document"),
    ],
)
def test_mistakes_name_line_and_cause(text, cause):
    message = refusal(text)
    assert message.startswith("job.yml:2: ")
    assert cause in message


def test_special_characters_inside_text_are_kept():
    assert parse_config("a: it’s\xa0so\nb: '“x”'", "job.yml") == {"a": "it’s\xa0so", "b": "“x”"}


def test_alias_bombs_are_refused():
    wide = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    assert "aliases expand" in refusal(wide)
    deep = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))
    assert "levels deep" in refusal(deep)


@pytest.mark.parametrize(
    "password", ["*hunter2", "!hunter2", "@hunter2", "hunter2: x", '"hunter2', "!!int hunter2"]
)
def test_errors_do_not_echo_values(password):
    assert "hunter2" not in refusal(f"password: {password}\n")


texts = st.text() | st.sampled_from(["yes", "NULL", "1e+20", "0123", "<<", "“a”", "a\xa0", "12", "- a", "\t"])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=8)


@given(st.dictionaries(texts, values, max_size=4))
def test_a_dump_reads_back_the_same(config):
    text = dump_config(config)
    assert repr(parse_config(text, "diff.yml")) == repr(config)
    assert dump_config(parse_config(text, "diff.yml")) == text


def test_other_yaml_readers_agree_on_a_dump():
    config = {"last_record": ["017", "yes", "2024-01-31", "17:00:00", 1.5, 7]}
    assert yaml.safe_load(dump_config(config)) == config
