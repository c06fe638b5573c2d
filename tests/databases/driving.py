"""Driving the plugins as the engine does."""

import uuid

import pyarrow as pa

from forwarder.contract import Task, Transaction
from forwarder.registry import load_plugin


def page(**columns):
    return pa.record_batch(columns)


def new_task(index=0):
    return Task(index, 0, on_reject=None)


class Run:
    """One transaction. Every call goes to a new instance of the output, as after a crash."""

    def __init__(self, config, schema, **fields):
        self.config, self.reports = config, []
        self.txn = Transaction(uuid.uuid4().hex, schema, 0.0, **fields)

    def output(self):
        return load_plugin("output", self.config)

    def begin(self):
        self.output().begin(self.txn)
        return self

    def attempt(self, index, *pages):
        writer = self.output().open(self.txn, new_task(index))
        for rows in pages:
            writer.write(rows)
        return writer.finish()

    def stage(self, *pages):
        self.reports.append(self.attempt(len(self.reports), *pages))
        return self

    def prepare(self):
        self.output().prepare(self.txn, self.reports)
        return self

    def commit(self):
        self.output().commit(self.txn, self.reports)
        return self

    def release(self):
        self.output().release(self.txn)

    def abort(self):
        self.output().abort(self.txn)


def load(config, *pages, output=None):
    """A whole transaction on one instance. A failure before the commit aborts it."""
    run = Run(config, pages[0].schema)
    output = output or run.output()
    run.output = lambda: output
    try:
        run.begin().stage(*pages).prepare()
    except Exception:
        run.abort()
        raise
    try:
        run.commit()
    except Exception as error:
        raise AssertionError("prepare let through a commit that failed") from error
    run.release()


def extract(config):
    """All that an input reads, as a table, and its diff."""
    source, task = load_plugin("input", config), new_task()
    schema, plan = source.schema(), source.plan()
    table = pa.Table.from_batches(source.read(plan.tasks[0], schema, task), schema)
    return table, source.diff(plan, [task.report])


def read(config):
    return extract(config)[0].to_pydict()
