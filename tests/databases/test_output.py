from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from forwarder.errors import ConfigError, DataError, ForwarderError
from forwarder.registry import load_plugin
from tests.databases.driving import Run, load, page

KEYED = "CREATE TABLE t (id INTEGER PRIMARY KEY, name VARCHAR(20))"
MODES = ["insert", "insert_direct", "truncate_insert", "replace", "merge", "merge_direct"]


def rows(database):
    return database.sql("SELECT id, name FROM t ORDER BY id")


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_creates_the_table_and_then_loads_it_in_its_way(database, mode):
    key = {"create_table_constraint": "PRIMARY KEY (id)"} if "merge" in mode else {}
    config = database.config(table="t", mode=mode, **key)
    load(config, page(id=[1, 2], name=["a", "b"]))
    load(config, page(id=[2, 3], name=["b2", "c"]))
    kept = {"insert": [(1, "a"), (2, "b")], "merge": [(1, "a")]}.get(mode.removesuffix("_direct"), [])
    assert sorted(rows(database)) == [*kept, (2, "b2"), (3, "c")]
    assert database.tables() == ["t"]
    assert load_plugin("output", config).exactly_once == ("direct" not in mode)


@pytest.mark.parametrize("mode", ["insert", "truncate_insert", "replace", "merge"])
def test_only_winners_show_and_only_at_the_commit_and_only_once(database, mode):
    database.sql(KEYED)
    winner = page(id=[1], name=["won"])
    run = Run(database.config(table="t", mode=mode), winner.schema).begin()
    run.attempt(0, page(id=[1, 9], name=["lost", "lost"]))
    run.stage(winner).begin().prepare().prepare()
    assert rows(database) == []
    run.commit()
    database.sql("INSERT INTO t VALUES (5, 'later')")
    run.begin().prepare().commit().release()
    assert rows(database) == [(1, "won"), (5, "later")]
    assert database.tables() == ["t"]


@pytest.mark.parametrize("mode", ["merge", "merge_direct"])
def test_a_merge_keeps_the_last_row_within_a_page_and_across_pages(database, mode):
    database.sql(KEYED, "INSERT INTO t VALUES (7, 'stored')")
    first = page(id=[7, 7, 8, 9, 9], name=["old", "new", "old", "old", "new"])
    load(database.config(table="t", mode=mode), first, page(id=[8], name=["new"]))
    assert rows(database) == [(7, "new"), (8, "new"), (9, "new")]


def test_a_merge_keeps_the_later_tasks_row_whichever_task_ran_first(database):
    database.sql(KEYED)
    later = page(id=[7], name=["new"])
    run = Run(database.config(table="t", mode="merge"), later.schema).begin()
    second = run.attempt(1, later)
    run.reports = [run.attempt(0, page(id=[6, 7], name=["only", "old"])), second]
    run.prepare().commit()
    assert rows(database) == [(6, "only"), (7, "new")]


@pytest.mark.parametrize("type", ["postgresql", "sqlite"])
def test_merge_keys_need_no_index_and_null_keys_match_nothing(request, type):
    database = request.getfixturevalue(type)
    database.sql("CREATE TABLE t (id INTEGER, name TEXT)", "INSERT INTO t VALUES (1, 'old')")
    config = database.config(table="t", mode="merge", merge_keys=["id"])
    load(config, page(id=[1, None, None], name=["new", "x", "y"]))
    assert database.sql("SELECT id, name FROM t ORDER BY name") == [(1, "new"), (None, "x"), (None, "y")]


@pytest.mark.parametrize("mode", ["merge", "merge_direct"])
def test_merge_rule(database, mode):
    database.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER)", "INSERT INTO t VALUES (1, 10)")
    rule = "n = n + VALUES(n) % 100" if database.type == "mysql" else "n = t.n + S.n % 100"
    load(database.config(table="t", mode=mode, merge_rule=[rule]), page(id=[1, 2], n=[5, 6]))
    assert database.sql("SELECT * FROM t ORDER BY id") == [(1, 15), (2, 6)]


def test_a_merge_with_no_key_is_refused_and_creates_nothing(database):
    config, one = database.config(table="t", mode="merge"), page(id=[1])
    with pytest.raises(ConfigError, match="no key to merge by"):
        load(config, one)
    assert database.tables() == []
    database.sql("CREATE TABLE t (id INTEGER)")
    with pytest.raises(ConfigError, match="has no primary"):
        load(config, one)


@pytest.mark.parametrize("option", [{"merge_rule": ["nope = 1"]}, {"after_load": "UPDATE t SET nope = 1"}])
def test_bad_sql_in_an_option_fails_before_the_commit(database, option):
    database.sql(KEYED)
    with pytest.raises(ForwarderError, match="nope"):
        load(database.config(table="t", mode="merge", **option), page(id=[1], name=["a"]))
    assert (rows(database), database.tables()) == ([], ["t"])


@pytest.mark.parametrize("mode", ["insert", "insert_direct"])
def test_before_and_after_load_take_effect_once(database, mode):
    database.sql(KEYED, "INSERT INTO t VALUES (1, 'old')", "CREATE TABLE seen (n INTEGER)")
    scripts = {
        "before_load": "DELETE FROM t WHERE name LIKE '%'",
        "after_load": "INSERT INTO seen SELECT COUNT(*) FROM t;",
    }
    new = page(id=[1, 2], name=["a", "b"])
    run = Run(database.config(table="t", mode=mode, **scripts), new.schema)
    run.begin().stage(new).begin().prepare().commit().commit().release()
    assert rows(database) == [(1, "a"), (2, "b")]
    assert database.sql("SELECT n FROM seen") == [(2,)]
    assert database.tables() == ["seen", "t"]


@pytest.mark.parametrize("mode", ["replace", "truncate_insert"])
def test_replacing_refuses_a_part_and_takes_no_rows_at_all(database, mode):
    database.sql(KEYED, "INSERT INTO t VALUES (1, 'old')")
    config, schema = database.config(table="t", mode=mode), page(id=[1], name=["a"]).schema
    with pytest.raises(ConfigError, match="replaces all of table 't'"):
        Run(config, schema, partial=True).begin()
    Run(config, schema).begin().prepare().commit().release()
    assert rows(database) == []


def test_a_column_that_the_table_lacks_is_reported_and_case_is_forgiven(database):
    database.sql(KEYED)
    with pytest.raises(ForwarderError, match="table 't' has no column 'nmae'.*did you mean 'name'"):
        Run(database.config(table="t", mode="insert"), page(id=[1], nmae=["a"]).schema).begin()
    load(database.config(table="T", mode="insert"), page(NAME=["a"], Id=[1]))
    assert (rows(database), database.tables()) == ([(1, "a")], ["t"])


def test_columns_that_the_rows_lack_get_their_defaults_in_the_rows_order(database):
    counter = {"postgresql": "SERIAL", "mysql": "INTEGER AUTO_INCREMENT", "sqlite": "INTEGER"}[database.type]
    database.sql(f"CREATE TABLE t (id {counter} PRIMARY KEY, name TEXT, n INTEGER NOT NULL DEFAULT 3)")
    run = Run(database.config(table="t", mode="insert"), page(name=["a"]).schema).begin()
    second = run.attempt(1, page(name=["b"]))
    run.reports = [run.attempt(0, page(name=["a"])), second]
    run.prepare().commit()
    assert database.sql("SELECT * FROM t ORDER BY id") == [(1, "a", 3), (2, "b", 3)]


@pytest.mark.parametrize(
    ("definition", "names"),
    [
        ("name VARCHAR(20) NOT NULL", ["a", None]),
        ("name VARCHAR(20) UNIQUE", ["a", "a"]),
        ("name VARCHAR(20) UNIQUE", ["a", "stored"]),
        ("name VARCHAR(20) CHECK (name <> 'bad')", ["a", "bad"]),
    ],
)
@pytest.mark.parametrize("mode", ["insert", "merge"])
def test_a_row_against_a_constraint_is_a_data_error_before_the_commit(database, definition, names, mode):
    if (database.type, mode) == ("mysql", "merge") and "UNIQUE" in definition:
        mode = "insert"  # There a merge matches on every unique key.
    database.sql(
        f"CREATE TABLE t (id INTEGER PRIMARY KEY, {definition})", "INSERT INTO t VALUES (0, 'stored')"
    )
    with pytest.raises(DataError):
        load(database.config(table="t", mode=mode), page(id=[1, 2], name=names))
    assert (rows(database), database.tables()) == ([(0, "stored")], ["t"])


def test_a_new_tables_constraint_is_checked_before_replace_commits(database):
    database.sql(KEYED, "INSERT INTO t VALUES (0, 'stored')")
    config = database.config(table="t", mode="replace", create_table_constraint="PRIMARY KEY (id)")
    with pytest.raises(DataError):
        load(config, page(id=[1, 1], name=["a", "b"]))
    assert (rows(database), database.tables()) == ([(0, "stored")], ["t"])


@pytest.mark.parametrize("mode", ["insert", "replace"])
def test_staged_rows_that_vanish_fail_prepare_and_commit(database, mode):
    two = page(id=[1, 2], name=["a", "b"])
    run = Run(database.config(table="t", mode=mode), two.schema).begin().stage(two).prepare()
    database.sql(f"DELETE FROM fwd_{run.txn.key}_rows WHERE id = 2")
    for call in (run.prepare, run.commit):
        with pytest.raises(ForwarderError, match="2 rows were staged.*holds 1"):
            call()
    run.abort()
    with pytest.raises(ForwarderError, match="are gone"):
        run.commit()


def test_two_commits_of_one_transaction_at_once_load_it_once(database):
    many = page(id=pa.arange(0, 5000))
    run = Run(database.config(table="t", mode="insert", transaction_isolation="repeatable_read"), many.schema)
    run.begin().stage(many).prepare()
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: run.commit(), range(3)))
    assert database.sql("SELECT COUNT(*) FROM t") == [(5000,)]


@pytest.mark.parametrize("mode", ["insert", "merge"])
def test_one_instance_takes_several_transactions_at_once_and_keeps_nothing(database, mode):
    key = {"create_table_constraint": "PRIMARY KEY (id)"} if mode == "merge" else {}
    config = database.config(table="t", mode=mode, retry_wait=1, **key)
    output = load_plugin("output", config)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: load(config, page(id=[n // 4], name=["a"]), output=output), range(12)))
    assert [id for id, _ in rows(database)] == sorted([0, 1, 2] * (1 if mode == "merge" else 4))
    assert (database.tables(), output._loads) == (["t"], {})


def test_rows_with_no_columns_leave_the_table_alone(database):
    database.sql(KEYED, "INSERT INTO t VALUES (1, 'old')")
    Run(database.config(table="t", mode="replace"), pa.schema([])).begin().prepare().commit().release()
    assert rows(database) == [(1, "old")]
