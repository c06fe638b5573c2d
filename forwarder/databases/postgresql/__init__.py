"""PostgreSQL, through psycopg. Rows travel by COPY in both directions."""

from forwarder.databases.input import DatabaseInput
from forwarder.databases.output import DatabaseOutput
from forwarder.databases.postgresql.connection import PostgreSQL
from forwarder.databases.postgresql.options import PostgreSQLInputOptions, PostgreSQLOutputOptions


class PostgreSQLInput(DatabaseInput):
    options: PostgreSQLInputOptions
    dialect = PostgreSQL


class PostgreSQLOutput(DatabaseOutput):
    options: PostgreSQLOutputOptions
    dialect = PostgreSQL
