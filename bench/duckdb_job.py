"""The bulk job in DuckDB: `duckdb_job.py FILE`, in a folder that holds whole/, slim/ and errors/."""

import sys

import duckdb

LOAD = """
CREATE TABLE log AS FROM read_csv(?, header = true, auto_detect = false, columns = {
    id: 'BIGINT', timestamp: 'TIMESTAMP', host: 'VARCHAR', user: 'VARCHAR', method: 'VARCHAR',
    path: 'VARCHAR', status: 'BIGINT', bytes: 'BIGINT', latency: 'DOUBLE', agent: 'VARCHAR'})
"""

if __name__ == "__main__":
    database = duckdb.connect()
    database.execute(LOAD, [sys.argv[1]])
    database.execute("COPY log TO 'whole/log.csv'")
    database.execute("COPY (SELECT * EXCLUDE (agent) FROM log) TO 'slim/log.csv'")
    database.execute("COPY (FROM log WHERE status = 500) TO 'errors/log.jsonl' (FORMAT json)")
