"""The `hash` filter."""

import hashlib
import hmac
from dataclasses import dataclass
from typing import Any, Self

import msgpack
import polars as pl
import polars_hash
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator, model_validator

from forwarder import pages, records
from forwarder.config.options import Options, Secret, note
from forwarder.errors import nearest
from forwarder.filters.casts import Convert, is_binary, plain_type
from forwarder.filters.failures import Failures
from forwarder.filters.in_place import Edit, InPlaceFilter
from forwarder.filters.java_text import column_text, values_text
from forwarder.filters.nested.values import packed, typed
from forwarder.formats.arrays import only_where, per_distinct
from forwarder.pages import RECORD, Page

_BITS = ("224", "256", "384", "512")
# Java's names, and hashlib's.
_DIGESTS = {
    "MD5": "md5",
    "SHA-1": "sha1",
    **{f"SHA-{bits}": f"sha{bits}" for bits in _BITS},
    **{f"SHA3-{bits}": f"sha3_{bits}" for bits in _BITS},
    **{f"SHA-512/{bits}": f"sha512_{bits}" for bits in _BITS[:2]},
}
_ALGORITHMS = _DIGESTS | {"Hmac" + name.replace("SHA-", "SHA"): digest for name, digest in _DIGESTS.items()}
_SPELLINGS = {"SHA": "SHA-1"} | {
    spelling: name for name in _ALGORITHMS for spelling in (name.upper(), name.upper().replace("SHA-", "SHA"))
}


class HashColumnOptions(Options):
    name: str = Field(description="A column, or a JSONPath such as `$.payload.email`.")
    algorithm: str = Field(
        "SHA-256",
        description="`MD5`, `SHA-1`, a SHA-2 or SHA-3 such as `SHA-512`, or one such as `HmacSHA256`.",
    )
    secret_key: Secret | None = Field(None, description="The key of an HMAC algorithm.")
    new_name: str | None = Field(None, description="The column's name afterwards.")

    @field_validator("algorithm")
    @classmethod
    def _known(cls, given: str) -> str:
        if given.upper() not in _SPELLINGS:
            raise ValueError(f"'{given}' is not valid; {nearest(given, _ALGORITHMS)}")
        return _SPELLINGS[given.upper()]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.algorithm not in _DIGESTS and not self.secret_key:
            raise ValueError(f"the algorithm {self.algorithm} needs a 'secret_key'")
        if self.algorithm in _DIGESTS and self.secret_key:
            note(f"{self.algorithm} does not use 'secret_key'; for a keyed hash, choose HmacSHA256")
        if self.new_name is not None and self.name.startswith(("$.", "$[")):
            raise ValueError("'new_name' cannot be used with a JSONPath")
        return self


class HashOptions(Options):
    columns: list[HashColumnOptions] = Field(description="The columns to replace by their hashes.")


@dataclass
class _Hash(Edit):
    options: HashColumnOptions

    def bind(self, field: pa.Field) -> tuple[pa.Field, Convert]:
        result = pages.column(self.options.new_name or field.name, "string")
        if is_binary(plain_type(field.type)):
            return result, lambda values: self._of_bytes(values.cast(pa.binary()))
        return result, lambda values: self._of_text(column_text(values))

    def nested(self, raw: pa.Array) -> pa.Array:
        values = typed(raw)
        # As text, different binary values could look the same.
        binary = only_where(pc.equal(values.kinds, int(records.Kind.BINARY)), raw)
        of_binary = self._of_bytes(per_distinct(binary, msgpack.unpackb, pa.binary()))
        return packed(pc.coalesce(of_binary, self._of_text(values_text(values))))

    def out_of_reach(self, raw: pa.Array) -> pa.Array:
        return self.nested(raw)

    def _key(self) -> str:
        return self.options.secret_key.get_secret_value() if self.options.secret_key else ""

    def _of_text(self, text: pa.Array) -> pa.Array:
        if (expression := _whole_column(self.options.algorithm, self._key())) is None:
            return self._of_bytes(text.cast(pa.binary()))
        return pl.DataFrame({"text": text}).select(expression).to_series().to_arrow().cast(pa.string())

    def _of_bytes(self, values: pa.Array) -> pa.Array:
        digest, key = _ALGORITHMS[self.options.algorithm], self._key().encode()
        if self.options.algorithm in _DIGESTS:
            return per_distinct(values, lambda data: hashlib.new(digest, data).hexdigest(), pa.string())
        return per_distinct(values, lambda data: hmac.digest(key, data, digest).hex(), pa.string())


def _whole_column(algorithm: str, key: str) -> Any:
    """The Polars expression for this algorithm, if there is one."""
    text = polars_hash.col("text")
    if algorithm == "HmacSHA256":
        return text.chash.hmac_sha256(key=key)
    if algorithm in ("MD5", "SHA-1"):
        return getattr(text.nchash, _DIGESTS[algorithm])()
    method = getattr(text.chash, algorithm.replace("SHA-", "sha2_").replace("SHA3-", "sha3_"), None)
    return method and method()


class HashFilter(InPlaceFilter):
    options: HashOptions

    def __init__(self, options: HashOptions) -> None:
        super().__init__(options)
        self._edits = [
            _Hash(column.name, position, column) for position, column in enumerate(options.columns)
        ]

    def _records(self, page: Page, failures: Failures) -> Page:
        page = super()._records(page, failures)
        names = {column.name: column.new_name for column in self.options.columns if column.new_name}
        raw = page.column(RECORD)
        for old, new in names.items():
            if old != new:
                both = pc.and_(records.lift_raw(raw, old).is_valid(), records.lift_raw(raw, new).is_valid())
                failures.add(both, f"the record already has a key '{new}'")
                raw = records.rename(raw, {old: new})
        return records.with_records(page, raw)
