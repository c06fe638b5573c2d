"""`forwarder check`: it reads the input's schema, and connects to no destination."""

import argparse

from forwarder.cli.report import say
from forwarder.cli.run import add_diff_argument
from forwarder.engine.job_config import JobConfig
from forwarder.pages import type_name

add_arguments = add_diff_argument


def run(arguments: argparse.Namespace) -> int:
    config = JobConfig(arguments.config, arguments.config_diff)
    destinations = config.pipeline(config.schema()).destinations
    say(f"{arguments.config} is valid.")
    for destination in destinations:
        columns = ", ".join(f"{field.name}:{type_name(field)}" for field in destination.schema)
        say(f"  {destination.name} ({destination.type}): {columns}")
    return 0
