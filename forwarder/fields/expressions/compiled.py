"""Conditions and templates, as the rest of the product uses them. Threads may share them."""

from collections.abc import Callable
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from forwarder.conversions.arrays import filled, per_distinct
from forwarder.fields.access import empty_page
from forwarder.fields.expressions.literals import Literal
from forwarder.fields.expressions.logic import truth
from forwarder.fields.expressions.placeholders import parse_template
from forwarder.fields.expressions.registry import Context
from forwarder.fields.expressions.syntax import parse_condition
from forwarder.fields.expressions.tree import Call, EventPart, Field, Node, Place, evaluate, nodes
from forwarder.fields.values import Values
from forwarder.log import log
from forwarder.pages import RECORDS, TAG, TIME, Page


class _Compiled:
    """`option` is the config key that holds the text. The constructor finds what needs no schema."""

    def __init__(self, text: str, trees: list[Node]) -> None:
        self.text, self._trees = text, trees
        self._has_warned = False
        used = [node for tree in trees for node in nodes(tree)]
        parts = {node.column for node in used if isinstance(node, EventPart)}
        self.uses_tag, self.uses_time = TAG in parts, TIME in parts
        self.uses_fields = any(isinstance(node, Field) for node in used)
        self.uses_now = any(isinstance(node, Call) and node.function == "RUBY NOW" for node in used)
        self.bind(RECORDS)

    def bind(self, schema: pa.Schema) -> Self:
        """Check it against the schema. Typed rows have `$tag` and `$time` only as columns so named."""
        self._values(empty_page(schema))
        return self

    def _values(self, page: Page) -> list[Values]:
        values = evaluate(self._trees, page, context := Context())
        if context.failed and not self._has_warned:
            self._has_warned = True
            log.warning(f"{context.failed[0][1]}, and counts as not matching", expression=self.text)
        return values


class Condition(_Compiled):
    def __init__(self, text: str, *option: str | int) -> None:
        tree = parse_condition(text, *option)
        super().__init__(text, [Call("AND", (tree,), Place(option))])

    def mask(self, page: Page) -> pa.Array:
        """A boolean for each row, never null. A comparison with a missing field does not match."""
        return filled(truth(self._values(page)[0]), False)


class Template(_Compiled):
    """With a `timezone`, the text around the placeholders also formats the event's time, as in `%Y/%m`."""

    def __init__(self, text: str, *option: str | int, timezone: str | None = None) -> None:
        self._pieces: list[str | bool] = []
        """Text, or for each tree whether its value comes from the data."""
        trees: list[Node] = []
        for piece in parse_template(text, *option):
            if not isinstance(piece, str):
                trees.append(piece)
                self._pieces.append(True)
            elif timezone and "%" in piece.replace("%%", ""):
                format = (EventPart(TIME, Place(option)), Literal(piece), Literal(timezone))
                trees.append(Call("strftime", format, Place(option)))
                self._pieces.append(False)
            else:
                self._pieces.append(piece.replace("%%", "%") if timezone else piece)
        super().__init__(text, trees)

    @property
    def is_constant(self) -> bool:
        return not (self.uses_tag or self.uses_time or self.uses_fields)

    def render(
        self, page: Page, escape: Callable[[str], str] | None = None, missing: str | None = ""
    ) -> pa.Array:
        """A string for each row.

        `escape` gets each distinct value of a placeholder. `missing` stands, unescaped, for a value that is
        missing or null; if it is None, such a row's string is null.
        """
        values = iter(self._values(page))
        parts: list[pa.Array | str] = [pa.repeat("", page.num_rows)]
        for piece in self._pieces:
            if isinstance(piece, str):
                parts.append(piece)
                continue
            text = next(values).text
            text = per_distinct(text, escape, pa.string()) if escape and piece else text
            parts.append(text if missing is None else text.fill_null(missing))
        return pc.binary_join_element_wise(*parts, "")
