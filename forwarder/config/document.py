"""Reading a config file: YAML with Embulk's scalar rules, and the line of every value."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from forwarder.config.tree import Items, Section
from forwarder.errors import ConfigError, describe

_BOOLEAN = "tag:yaml.org,2002:bool"
_LEFT_AS_TEXT = (_BOOLEAN, "tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value")


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str, file: str) -> None:
        super().__init__(text)
        self.file = file

    def where(self, node: yaml.Node) -> str:
        return f"{self.file}:{node.start_mark.line + 1}"

    def construct_section(self, node: yaml.MappingNode) -> Iterator[Section]:
        section = Section()
        section.location = self.where(node)
        yield section
        self.flatten_mapping(node)
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise ConfigError("a key must be plain text", location=self.where(key_node))
            section[key_node.value] = self.construct_object(value_node, deep=True)
            section.locations[key_node.value] = self.where(key_node)

    def construct_items(self, node: yaml.SequenceNode) -> Iterator[Items]:
        items = Items()
        items.location = self.where(node)
        yield items
        items.extend(self.construct_object(child, deep=True) for child in node.value)
        items.locations = {position: self.where(child) for position, child in enumerate(node.value)}


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag not in _LEFT_AS_TEXT]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(_BOOLEAN, re.compile(r"^(?:[Tt]rue|[Ff]alse)$"), "TtFf")
_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_section)
_Loader.add_constructor("tag:yaml.org,2002:seq", _Loader.construct_items)


def read_config(path: str | Path) -> Section:
    """The map at the top of a config file. An empty file gives an empty map."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(describe(error)) from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"not UTF-8 (byte {error.start}); save it as UTF-8", location=str(path)) from None
    return parse_config(text, str(path))


def parse_config(text: str, file: str) -> Section:
    try:
        top: Any = _Loader(text, file).get_single_data()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"invalid YAML: {error.problem}", location=f"{file}:{line}") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"invalid YAML: {error}", location=file) from None
    if top is None:
        top = Section()
        top.location = f"{file}:1"
    if not isinstance(top, Section):
        raise ConfigError("expected a map of options at the top level", location=f"{file}:1")
    return top
