import os
import subprocess

import pytest

from forwarder.errors import ConfigError
from forwarder.workflows.language import quoting, templates
from forwarder.workflows.language.templates import Renderer

VARIABLES = {
    "timezone": "America/Los_Angeles",
    "t": "2026-03-08T00:00:00-08:00",  # Clocks go forward two hours later.
    "n": 7,
    "digits": "7",
    "none": None,
    "db": {"host": "h", "ports": [1, 2]},
    "tricky": "${n} $$",
    "big": "x" * 600_000,
}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("a ${n} $${n} $HOME $$", "a 7 ${n} $HOME $"),
        ("${tricky}", "${n} $$"),
        ("[${none}] ${db}", '[] {"host":"h","ports":[1,2]}'),
        ("${db.host}${db['ports'][1]}${db.ports.length}${db.absent}", "h22"),
        ("${1 + 2 * 3 - -1} ${(1 + 2) / 2} ${-7 % 4} ${10 - 2 - 3}", "8 1.5 -3 5"),
        ("${digits + 1} ${digits * 2} ${+digits + 1}", "71 14 8"),
        ("${n == digits} ${n === digits} ${none == 0} ${n != 7} ${true == 1}", "true false false false true"),
        ("${'10' < '9'} ${'10' < 9} ${n >= 7 && !none}", "true false true"),
        ("${none || 'else'} ${n > 7 ? 'a' : n > 6 ? 'b' : unset}", "else b"),
        ("${typeof unset === 'undefined'} ${['a', 1]}", 'true ["a",1]'),
        (r"""${'}' + "it's" + 'a\'"\u00e9'}""", "}it'sa'\"é"),
        ("${moment(t).add(1, 'days').format()}", "2026-03-09T00:00:00-07:00"),
        ("${moment(t).add(24, 'hours').format('YYYYMMDD HH:mm ZZ')}", "20260309 01:00 -0700"),
        ("${moment('2026-03-31').subtract(1, 'M').format('YY/M/D ddd [Day] DDDD')}", "26/2/28 Sat Day 059"),
        ("${moment(t).startOf('month').format()}", "2026-03-01T00:00:00-08:00"),
        ("${moment(t).startOf('week').format('DD')} ${moment(t).startOf('isoWeek').format('DD')}", "08 02"),
        ("${moment(t).endOf('quarter').format('MM-DD HH:mm:ss.SSS')}", "03-31 23:59:59.999"),
        ("${moment('2026-11-01T01:30:00-08:00').startOf('hour').format()}", "2026-11-01T01:00:00-08:00"),
        ("${moment(t).utc().format()} ${moment(t)}", "2026-03-08T08:00:00Z 2026-03-08T08:00:00.000Z"),
        ("${moment(t) < moment(t).add(1, 's')} ${moment(0).unix()}", "true 0"),
    ],
)
def test_expressions(template, expected):
    templates.check(template)
    assert Renderer(VARIABLES).text(template) == expected


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("${eval('1')}", r"function eval\(\) is not supported"),
        ("${t.toUpperCase()}", r"method toUpperCase\(\)"),
        ("${n = 1}", "unexpected '='"),
        ("${HOME:-/tmp}", r"write \$\$\{"),
        ("${n", "never closed"),
        ("${}", "unexpected '}'"),
        ("${010}", "may not begin with 0"),
        ("${moment(t).add(1, 'dais')}", "did you mean 'day'"),
        ("${moment(t).format('Do')}", "'Do' is not supported"),
        ("${moment(t, 'DD')}", "no format"),
        ("${secret:key}", "works only in"),
        pytest.param("${" + "(" * 5000 + "1}", "nested more than", id="deep"),
        pytest.param("${" + "1+" * 5000 + "1}", "more than 200", id="long"),
    ],
)
def test_refused_before_running(template, message):
    with pytest.raises(ConfigError, match=message):
        templates.check(template)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("${digit}", "did you mean 'digits'"),
        ("${t.__class__}", "cannot read"),
        ("${n / 0}", "divides by zero"),
        ("${t * 2}", "needs a number"),
        ("${moment('31/01/2026')}", "takes a time such as"),
        ("${moment(t).add(99999999999, 'y')}", "year from 1 to 9999"),
        ("${big + big}", "more than 1,048,576"),
        ("${[big, big]}", "more than 1,048,576"),
        (["${big}", "${big}"], "more than 1,048,576"),
    ],
)
def test_refused_when_evaluated(template, message):
    with pytest.raises(ConfigError, match=message):
        Renderer(VARIABLES).render(template)


@pytest.mark.parametrize(
    "script",
    [
        "printf %s ${v}",
        'printf %s "${v}"',
        "printf %s '${v}'",
        'printf %s "$(printf %s ${v})"',
        """printf %s "$(printf %s '${v}')" """,
        "# it's a comment\nprintf %s ${v}",
        ": \"'\" '\"' \\'; printf %s ${v}",
        "cat <<END\n${v}\nEND",
        "cat >/dev/null <<'END'\nit's\nEND\nprintf %s ${v}",
    ],
)
def test_a_value_stays_text_in_a_script(script, tmp_path):
    value = "a  b'\"; touch made $(touch made) `touch made` * \\n\nEND\n$HOME"
    text, variables = quoting.script(Renderer({"v": value}).pieces(script), posix=True)
    done = subprocess.run(
        ["/bin/sh", "-c", text], env=os.environ | variables, cwd=tmp_path, capture_output=True
    )
    assert done.stdout.decode().rstrip("\n") == value
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("script", "posix"), [("cat <<'END'\n${v}\nEND", True), ("print('${v}')", False)])
def test_where_a_value_cannot_be_quoted_it_must_be_plain(script, posix):
    assert "2026-01-31" in quoting.script(Renderer({"v": "2026-01-31"}).pieces(script), posix)[0]
    with pytest.raises(ConfigError, match="read it from the environment"):
        quoting.script(Renderer({"v": "a'b"}).pieces(script), posix)


@pytest.mark.parametrize(
    ("script", "value", "printed"),
    [
        ("for t in ${v}; do printf [$t]; done", "users orders", "[users][orders]"),
        ("${v} c", "printf %s, a", "a,c,"),
        ('printf [%s] ${v} "${v}"', "*.csv", "[a.csv][*.csv]"),
        ("printf %s ${v}", "~/x", "/somewhere/x"),
        ('A=${v}; printf %s "$A"', "a printf b", "a printf b"),
        ("cat <<'END'\n'${v}'\nEND", "2026-01-31 07:00:00", "'2026-01-31 07:00:00'\n"),
    ],
)
def test_words_and_patterns_mean_what_they_would_if_pasted(script, value, printed, tmp_path):
    (tmp_path / "a.csv").touch()
    text, variables = quoting.script(Renderer({"v": value}).pieces(script), posix=True)
    environment = os.environ | variables | {"HOME": "/somewhere"}
    assert subprocess.check_output(["/bin/sh", "-c", text], env=environment, cwd=tmp_path).decode() == printed


def test_a_value_stays_one_part_of_a_url_or_path():
    renderer = Renderer({"base": "http://h:1/a", "host": "h:1", "v": "a/b?c&d=#", "up": ".."})
    assert (
        quoting.url(renderer.pieces("${base}/${up}/x?q=${v}"))
        == "http://h:1/a/%2E%2E/x?q=a%2Fb%3Fc%26d%3D%23"
    )
    assert quoting.url(renderer.pieces("http://${host}/x")) == "http://h:1/x"
    with pytest.raises(ConfigError, match="into a path"):
        renderer.path("jobs/${up}/x.yml")
