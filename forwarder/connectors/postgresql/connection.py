"""PostgreSQL's dialect."""

import json
import math
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import psycopg
import pyarrow as pa

from forwarder.connectors.postgresql.copy_formats import decode, encode, framed, literal_rows
from forwarder.connectors.postgresql.errors import kind_of
from forwarder.connectors.postgresql.options import PostgreSQLProperties
from forwarder.connectors.sql.catalog import Column, Kind, ResultColumn, Table, declared_scale, group_keys
from forwarder.connectors.sql.connection import PAGE_BYTES, Conflict, Connection, Disconnected
from forwarder.errors import DataError, ForwarderError

_TYPES: dict[str, tuple[Kind, str]] = {
    "bool": ("boolean", "BIT"),
    "int2": ("integer", "SMALLINT"),
    "int4": ("integer", "INTEGER"),
    "int8": ("integer", "BIGINT"),
    "oid": ("integer", "BIGINT"),
    "float4": ("float", "REAL"),
    "float8": ("float", "DOUBLE"),
    "numeric": ("decimal", "NUMERIC"),
    "money": ("decimal", "MONEY"),
    "text": ("text", "VARCHAR"),
    "varchar": ("text", "VARCHAR"),
    "bpchar": ("text", "CHAR"),
    "json": ("json", "OTHER"),
    "jsonb": ("json", "OTHER"),
    "bytea": ("binary", "BINARY"),
    "date": ("date", "DATE"),
    "time": ("time", "TIME"),
    "timestamp": ("datetime", "TIMESTAMP"),
    "timestamptz": ("instant", "TIMESTAMP"),
}
_OTHER: tuple[Kind, str] = ("text", "OTHER")
PAGE = Column("forwarder_page__", "binary", "bytea")
"""A staging table's column for a whole page."""

# A domain that forbids null is staged as its base type, because the marker row is all nulls.
_COLUMNS = """
SELECT a.attname, coalesce(base.typname, t.typname),
    CASE WHEN t.typnotnull THEN format_type(t.typbasetype, t.typtypmod)
        ELSE format_type(a.atttypid, a.atttypmod) END
    || CASE WHEN a.attcollation <> t.typcollation THEN ' COLLATE ' || a.attcollation::regcollation
        ELSE '' END,
    NOT (a.attnotnull OR t.typnotnull), a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL,
    CASE WHEN base.oid IS NULL THEN format_type(a.atttypid, a.atttypmod)
        ELSE format_type(base.oid, t.typtypmod) END,
    a.attgenerated <> '' OR a.attidentity <> '', base.oid IS NOT NULL,
    a.attgenerated <> '' OR t.typnotnull OR c.relkind <> 'r' OR c.relchecks > 0 OR c.relhasrules
    OR c.relrowsecurity OR c.relispartition OR EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = c.oid AND (tgtype & 4 > 0 OR NOT tgisinternal OR %s))
FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN pg_type base ON base.oid = t.typbasetype
WHERE c.oid = to_regclass(%s) AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum
"""
_INDEXES = """
SELECT i.indexrelid, a.attname, i.indisprimary, i.indisunique, i.indisexclusion OR i.indexprs IS NOT NULL
    OR i.indisunique AND (
        i.indpred IS NOT NULL OR strpos(pg_get_indexdef(i.indexrelid), 'NULLS NOT DISTINCT') > 0)
FROM pg_index i CROSS JOIN unnest(i.indkey) WITH ORDINALITY AS k (number, place)
    LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.number
WHERE i.indrelid = to_regclass(%s) AND k.place <= i.indnkeyatts
ORDER BY k.place
"""
_TYPE_IDS = """
WITH RECURSIVE types (place, id, modifier) AS (
    SELECT attnum, atttypid, atttypmod FROM pg_attribute
    WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped
    UNION ALL SELECT place, typbasetype, typtypmod FROM types JOIN pg_type t ON t.oid = id AND typtype = 'd')
SELECT id, modifier FROM types JOIN pg_type t ON t.oid = id AND typtype <> 'd' ORDER BY place
"""
# A DO block takes no argument and returns nothing, so a setting carries both.
_TRY_EACH = """
DO $$ DECLARE statement text; detail text; answers json[] := '{}'; BEGIN
    FOR statement IN SELECT json_array_elements_text(current_setting('forwarder.tries')::json) LOOP
        BEGIN
            EXECUTE statement;
            answers := answers || 'null'::json;
        EXCEPTION WHEN OTHERS OR assert_failure THEN
            GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
            answers := answers || json_build_array(SQLSTATE, concat_ws('; ', SQLERRM, nullif(detail, '')));
        END;
    END LOOP;
    PERFORM set_config('forwarder.tries', to_json(answers)::text, true);
END $$
"""


class PostgreSQL(Connection):
    driver_error = psycopg.Error
    consuming_isolation = "repeatable read"  # It is a snapshot, and its COMMIT meets no conflict.
    widens = True
    cuts_names_at = 63
    keep_given_ids = " OVERRIDING SYSTEM VALUE"
    created_types: ClassVar[dict[Kind, str]] = {
        "boolean": "BOOLEAN",
        "integer": "BIGINT",
        "unsigned": "NUMERIC(20,0)",
        "float": "DOUBLE PRECISION",
        "text": "TEXT",
        "json": "JSON",
        "binary": "BYTEA",
        "date": "DATE",
        "time": "TIME",
        "instant": "TIMESTAMP WITH TIME ZONE",
    }

    @staticmethod
    def server(options: Any) -> str:
        return f"PostgreSQL at {options.host}:{options.port}/{options.database}"

    def connect(self) -> Any:
        options = self.options
        properties = options.options or PostgreSQLProperties()
        required = "verify-full" if properties.ssl else "require" if options.ssl else None
        driver = psycopg.connect(
            host=options.host,
            port=options.port,
            dbname=options.database,
            user=options.user,
            password=options.password.get_secret_value() or None,
            connect_timeout=math.ceil(options.connect_timeout),
            keepalives_idle=60,
            tcp_user_timeout=int(options.socket_timeout * 1000),
            client_encoding="UTF8",
            sslmode=properties.sslmode or required,
            sslpassword=properties.sslpassword.get_secret_value() if properties.sslpassword else None,
            application_name=getattr(options, "application_name", None) or properties.application_name,
            autocommit=True,
            prepare_threshold=None,
            **properties.model_dump(include={"sslrootcert", "sslcert", "sslkey", "options"}),
        )
        query = "SELECT pg_backend_pid(), current_setting('synchronous_commit')"
        [(process, synchronous)] = driver.execute(query).fetchall()
        settings = {
            "TimeZone": "UTC",
            "DateStyle": "ISO",
            "bytea_output": "hex",
            "extra_float_digits": 3,
            "statement_timeout": getattr(options, "statement_timeout_millis", None),
            # What is reported as staged must be on disk.
            "synchronous_commit": "local" if synchronous == "off" else None,
            "role": getattr(options, "role_name", None),
        }
        chosen = [f"search_path = {self.quote(options.schema_name)}, public"] + [
            f"{name} = {psycopg.sql.Literal(str(value)).as_string(driver)}"
            for name, value in settings.items()
            if value is not None
        ]
        # A pooler makes up the process id that it greets with. It may give each transaction another session,
        # and this one to other clients.
        self._pooled = process != driver.info.backend_pid
        self.begin_statement = f"BEGIN ISOLATION LEVEL {self.isolation}" if self.isolation else "BEGIN"
        if self._pooled:
            self.begin_statement += "".join(f"; SET LOCAL {each}" for each in chosen)
        else:
            driver.execute("; ".join(f"SET {each}" for each in chosen))
        return driver

    @classmethod
    def explain(cls, error: Any) -> tuple[type[ForwarderError], str]:
        state, details = error.sqlstate or "", error.diag
        place = details.context if (details.context or "").startswith("COPY") else ""
        parts = [
            details.message_primary or str(error),
            details.message_detail,
            place.partition(", column ")[2],
        ]
        text = "; ".join(filter(None, [*parts[:2], parts[2] and f"in column {parts[2]}"]))
        if not state:
            return Disconnected if isinstance(error, psycopg.OperationalError) else ForwarderError, text
        return kind_of(state, text, parsing=bool(parts[2])), text

    @contextmanager
    def _configured(self) -> Iterator[None]:
        """Behind a pooler the settings hold only within a transaction, so there is always one."""
        idle = self.driver.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
        with self.transaction() if self._pooled and idle else nullcontext():
            yield

    def execute(self, sql: str, *parameters: Any) -> list[Any]:
        with nullcontext() if sql is self.begin_statement else self._configured():
            return super().execute(sql, *parameters)

    def check_deferred(self) -> None:
        self.execute("SET CONSTRAINTS ALL IMMEDIATE")

    def run_script(self, sql: str | None) -> None:
        in_transaction = self.driver.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS
        if sql and in_transaction and not re.fullmatch(r"(?i)\s*SET\s+TRANSACTION\b[^;]*;?\s*", sql):
            # PL/pgSQL refuses a COMMIT, which would make a rehearsal real.
            sql = f"DO {self.text_literal(f'BEGIN EXECUTE {self.text_literal(sql)}; END')}"
        super().run_script(sql)

    def lock(self, table: str) -> None:
        self.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", f"forwarder {table}")

    def lock_staging(self, table: str) -> None:
        # Unlike a SELECT, this takes no snapshot, so at any isolation level the marker is read afterwards.
        self.execute(f"LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")

    def lock_for_altering(self, table: str) -> None:
        self.lock(table)
        self.execute(f"LOCK TABLE {table} IN ACCESS EXCLUSIVE MODE")
        # Above READ COMMITTED, a query sees the catalog as it was before the wait. A result's types do not.
        result = self.driver.execute(f"SELECT * FROM {table} LIMIT 0").pgresult
        if self.execute(_TYPE_IDS, table) != [
            (result.ftype(n), result.fmod(n)) for n in range(result.nfields)
        ]:
            raise Conflict(f"{self.server(self.options)}: table {table} was altered meanwhile")

    def qualified(self, name: str, *, staging: bool = False) -> str:
        schema = (staging and self.options.temp_schema) or self.options.schema_name
        return f"{self.quote(schema)}.{self.quote(name)}"

    def text_literal(self, text: str) -> str:
        return psycopg.sql.Literal(text).as_string(self.driver)

    def result_columns(self, query: str) -> list[ResultColumn]:
        with self._configured():
            result = self.driver.pgconn.prepare(b"", query.encode())
            if result.status == psycopg.pq.ExecStatus.COMMAND_OK:
                result = self.driver.pgconn.describe_prepared(b"")
            if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
                raise psycopg.errors.error_from_result(result)
        oids = [result.ftype(index) for index in range(result.nfields)]
        types = dict(self.execute("SELECT oid, typname FROM pg_type WHERE oid = ANY(%s::oid[])", oids))
        columns = [
            _result_column(result.fname(index).decode(), types[oid], result.fmod(index))
            for index, oid in enumerate(oids)
        ]
        return [
            replace(column, digits=(19, self._money_scale())) if column.type == "MONEY" else column
            for column in columns
        ]

    def digit_counts(self) -> tuple[str, str]:
        return "length(trunc(abs(?::numeric))::text)", "scale(?::numeric)"

    def stream(self, query: str, columns: Sequence[ResultColumn], rows: int) -> Generator[list[pa.Array]]:
        names = [f"c{index}" for index in range(len(columns))]
        picks = list(map(_pick, names, columns))
        if picks != names:
            query = f"SELECT {', '.join(picks)} FROM ({query}\n) AS q ({', '.join(names)})"
        statement = f"COPY ({query}\n) TO STDOUT (FORMAT csv, FORCE_QUOTE *)"
        with self._configured(), self.driver.cursor().copy(statement) as copy:
            data, count = bytearray(), 0
            for row in copy:
                data += row
                count += 1
                if count >= rows or len(data) >= PAGE_BYTES:
                    yield decode(data, columns)
                    data, count = bytearray(), 0
            if count:
                yield decode(data, columns)

    def describe(self, name: str, *, staging: bool = False) -> Table | None:
        table = self.qualified(name, staging=staging)
        # Foreign keys that point at the table matter only if its rows are changed or deleted.
        changes_rows = getattr(self.options, "mode", "") != "insert"
        if not (columns := self.execute(_COLUMNS, changes_rows, table)):
            return None
        indexes = self.execute(_INDEXES, table)
        return Table(
            name,
            [self._column(*row[:-1]) for row in columns],
            primary_key=[row[1] for row in indexes if row[2]],
            unique_keys=list(group_keys(row[:2] for row in indexes if row[3] and not row[4]).values()),
            has_rules=any(row[-1] for row in columns + indexes),
            indexed=frozenset(row[1] for row in indexes),
        )

    def _column(
        self,
        name: str,
        type: str,
        sql: str,
        nullable: bool,
        has_default: bool,
        base: str,
        generated: bool,
        domain: bool,
    ) -> Column:
        kind = _TYPES.get(type, _OTHER)[0]
        scale = self._money_scale() if type == "money" else declared_scale(kind, base, fraction=6)
        return Column(name, kind, sql, nullable, has_default, scale, type == "float4", generated, domain)

    def _money_scale(self) -> int:
        return int(self.execute("SELECT scale(0::money::numeric)")[0][0])

    def exists(self, name: str, *, staging: bool = False) -> bool:
        table = self.qualified(name, staging=staging)
        return bool(self.execute("SELECT to_regclass(%s) IS NOT NULL", table)[0][0])

    def create_table(self, table: str, definition: str) -> None:
        # IF NOT EXISTS does not see a table that another session is creating, and then fails.
        with self.transaction():
            self.lock(table)
            super().create_table(table, definition)

    def create_staging(self, table: str, columns: str, key: str) -> None:
        # An unlogged table would be faster, but a crash after the decision would empty it.
        self.create_table(table, f"({columns}) WITH (autovacuum_enabled = false)")
        if columns.endswith(f"{PAGE.name} {PAGE.type}"):  # Pages come compressed.
            self.execute(f"ALTER TABLE {table} ALTER {PAGE.name} SET STORAGE EXTERNAL")

    def stores_utf8(self) -> bool:
        return bool(self.driver.info.parameter_status("server_encoding") == "UTF8")

    def change_type(self, table: str, column: Column) -> None:
        self.execute(f"ALTER TABLE {table} ALTER {self.quote(column.name)} TYPE {column.type}")

    def text_type(self, characters: int, size: int, *, varying: bool = True) -> str:
        return "text"

    def roomiest_decimal(self, whole: int) -> tuple[str, int | None]:
        return "numeric", None

    def exact_decimal(self, whole: int, scale: int) -> str | None:
        return f"numeric({whole + scale},{scale})" if whole + scale <= 76 else "numeric"

    def widen(self, table: str, column: Column, old: str, new: str) -> None:
        self.change_type(table, replace(column, type=new + column.type.removeprefix(old)))

    def analyze(self, table: str, columns: Sequence[str]) -> None:
        self.execute(f"ANALYZE {table} ({self.quote_all(columns)})")

    def append(self, table: str, columns: Sequence[Column], values: Sequence[pa.Array]) -> None:
        self.copy_in(table, columns, *encode(columns, values))

    def copy_in(self, table: str, columns: Sequence[Column], format: str, pieces: Iterable[bytes]) -> None:
        names = self.quote_all(column.name for column in columns)
        with self.driver.cursor().copy(f"COPY {table} ({names}) FROM STDIN (FORMAT {format})") as copy:
            for piece in framed(format, pieces):
                copy.write(piece)

    def empty_table(self, table: str) -> None:
        self.execute(f"TRUNCATE {table}")  # A publication refuses a DELETE on a table with no key.

    def append_each(
        self, table: str, columns: Sequence[Column], values: Sequence[pa.Array]
    ) -> list[str | None]:
        start = self.insert_into(table, (column.name for column in columns))
        reasons = self.try_each([[f"{start} VALUES ({row})"] for row in literal_rows(values)], parsing=True)
        names = " or ".join(self._unfit_columns(table, columns, values, reasons))
        return [f"{reason}; in column {names}" if reason and names else reason for reason in reasons]

    def _unfit_columns(
        self, table: str, columns: Sequence[Column], values: Sequence[pa.Array], reasons: Sequence[str | None]
    ) -> Iterator[str]:
        """An INSERT's error names no column, so the refused rows are copied a column at a time."""
        refused = pa.array([reason is not None for reason in reasons])
        *data, (key, positions) = zip(columns, (array.filter(refused) for array in values), strict=True)
        for column, array in data:
            with self.rehearsal():
                reason = self.refusal(partial(self.append, table, [column, key], [array, positions]))
            if reason:
                yield column.name

    def try_each(self, tries: Sequence[Sequence[str]], parsing: bool = False) -> list[str | None]:
        """The server runs the loop, so that a try costs no round trip."""
        statements = json.dumps(["\n;".join(each) for each in tries], ensure_ascii=False)
        self.execute("SELECT set_config('forwarder.tries', %s, true) IS NULL", statements)
        self.execute(_TRY_EACH)
        answers = self.execute("SELECT current_setting('forwarder.tries')::json")[0][0]
        for state, text in filter(None, answers):
            if (kind := kind_of(state, text, parsing=parsing)) is not DataError:
                raise kind(f"{self.server(self.options)}: {' '.join(text.split())}")
        return [answer and answer[1] for answer in answers]


def _pick(name: str, column: ResultColumn) -> str:
    """SQL for a column whose own text is not what its kind needs."""
    if column.type == "MONEY" and column.kind != "text":
        return f"{name}::numeric"
    return f"to_json({name})" if column.kind == "json" and column.type in ("ARRAY", "HSTORE") else name


def _result_column(name: str, type: str, modifier: int) -> ResultColumn:
    if type.startswith("_") or type == "hstore":
        return ResultColumn(name, "text", "HSTORE" if type == "hstore" else "ARRAY")
    if type == "bit" and modifier == 1:
        return ResultColumn(name, "boolean", "BIT")
    precision, scale = divmod(modifier - 4, 1 << 16)
    sized = type == "numeric" and modifier >= 0 and scale <= precision
    return ResultColumn(name, *_TYPES.get(type, _OTHER), (precision, scale) if sized else None)
