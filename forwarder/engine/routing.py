"""The options of branches, chains and conditions. Like `multi`, they only shape the pipeline."""

from collections.abc import Callable
from functools import reduce
from typing import Annotated, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator, Field, model_validator

from forwarder import fields
from forwarder.config.options import Options, PluginConfig
from forwarder.contract import Plugin
from forwarder.conversions.arrays import per_distinct
from forwarder.conversions.remembering import Remembering
from forwarder.errors import ConfigError
from forwarder.fields import ConditionText
from forwarder.pages import RECORDS, TAG, TIME, Page, is_records, with_tag_and_time
from protocol.tags import TagPattern

Mask = Callable[[Page], pa.BooleanArray]
TagPatternText = Annotated[str, AfterValidator(lambda text: TagPattern(text).text)]


class Onward(Options):
    filters: list[PluginConfig] = Field([], description="Filters for these rows alone.")
    out: PluginConfig = Field(description="Where they go.")


class StepOptions(Options):
    """What any filter's section may have beside the filter's own options."""

    when: ConditionText | None = Field(
        None, description="The filter gets only these rows; the others pass it by."
    )
    on_reject: Onward | None = Field(None, description="Takes the rows that it rejects, as they came to it.")


class Case(Onward):
    name: str | None = Field(None, min_length=1, description="Its name in logs and metrics: `branch_N`.")
    match: TagPatternText | None = Field(
        None, description="The tags that it takes, in Fluentd's pattern grammar."
    )
    when: ConditionText | None = Field(None, description="What must also be true of a row.")


class BranchOptions(Options):
    mode: Literal["first", "all"] = Field("first", description="Which of the branches that fit get a row.")
    branches: list[Case] = Field(min_length=1, description="The branches.")
    default: Onward | None = Field(
        None, description="Takes the rows that fit none. Without it they are rejects."
    )

    @model_validator(mode="after")
    def _all_can_be_reached(self) -> Self:
        for position, case in enumerate(self.branches):
            follows = self.default or (self.mode == "first" and self.branches[position + 1 :])
            if follows and not (case.match or case.when):
                raise ValueError(
                    f"branch {position + 1} takes every row, so none can come to what follows it"
                )
        return self


class BranchOutput(Plugin):
    options: BranchOptions


class ChainOptions(Options):
    filters: list[PluginConfig] = Field([], description="Its filters.")
    out: PluginConfig | None = Field(
        None, description="With one, it is used as an `out`; with none, as a filter."
    )
    max_depth: int | None = Field(
        None, ge=1, le=32, description="If it leads back to itself: how often a row may enter it."
    )


class UseOptions(Options):
    name: str = Field(description="One of the daemon's `chains`.")


class UseChain(Plugin):
    options: UseOptions


class Conditions:
    """Makes masks. `job` has the tag and starting time that a job's typed rows have on a daemon."""

    def __init__(self, job: tuple[str, float] | None) -> None:
        self._job = job

    def of(
        self, schema: pa.Schema, when: str | None, match: str | None = None, *option: str | int
    ) -> Mask | None:
        masks = [self._tag_mask(schema, match, *option, "match")] if match else []
        masks += [self._condition_mask(schema, fields.Condition(when, *option, "when"))] if when else []
        if len(masks) < 2:
            return masks[0] if masks else None
        return lambda page: pc.and_(masks[0](page), masks[1](page))

    def _tag_mask(self, schema: pa.Schema, match: str, *option: str | int) -> Mask:
        matches = TagPattern(match).matches
        if is_records(schema):
            return _of_tags(lambda tags: per_distinct(tags, matches, pa.bool_()))
        if (job := self._job) is None:
            raise ConfigError("a job's rows have no tag; use `when`", *option)
        return lambda page: pa.repeat(matches(job[0]), page.num_rows)

    def _condition_mask(self, schema: pa.Schema, condition: "fields.Condition") -> Mask:
        if is_records(schema) and not (condition.uses_fields or condition.uses_time or condition.uses_now):
            return _of_tags(lambda tags: condition.mask(pa.record_batch({TAG: tags})))
        if is_records(schema) or self._job is None or not (condition.uses_tag or condition.uses_time):
            return condition.bind(schema).mask
        tag, started_at = self._job
        condition.bind(schema.append(RECORDS.field(TAG)).append(RECORDS.field(TIME)))
        return lambda page: condition.mask(with_tag_and_time(page, tag, started_at))


def _of_tags(test: Callable[[pa.Array], pa.Array]) -> Mask:
    remembered = Remembering(test, pa.bool_())
    return lambda page: remembered(page.column(TAG))


def none_of(masks: list[Mask]) -> Mask:
    return lambda page: pc.invert(reduce(pc.or_, (mask(page) for mask in masks)))
