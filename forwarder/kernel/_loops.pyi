"""The functions of `c/`. They raise ValueError for malformed input and OverflowError past a limit.

`rows` is a selection: a bit for each row as Arrow packs them, or empty for all rows.
"""

from collections.abc import Sequence

from forwarder.kernel.codes import Buffer, Column, Field, Piece

def read(
    offsets: Buffer, data: Buffer, are_records: bool, tree: bytes, slots: Sequence[int], rows: Buffer, /
) -> Column:
    """What each value holds at the tree's slots: all rows of `slots[0]`, then all of `slots[1]`, and so on.

    `forwarder.records.trees` makes the tree. With `are_records`, a value that is no map is malformed.
    Other rows than `rows` hold nothing.
    """

def rewrite(
    offsets: Buffer, data: Buffer, are_records: bool, tree: bytes, columns: Sequence[Buffer], rows: Buffer, /
) -> tuple[Buffer, Column]:
    """Each value with the tree's changes, after a byte a row that says whether one of them was blocked.

    `columns` has offsets and data for each number in the tree; a column of one row serves all rows. An empty
    slot changes nothing, and 0xc1 removes. Maps that are absent or nil on the way to a new value are made.
    Anything else in its way blocks it. A key that the tree names keeps only its last value. Other rows
    than `rows` stay as they are.
    """

def kinds(offsets: Buffer, data: Buffer, /) -> Buffer:
    """A Kind byte for each value."""

def first_bytes(offsets: Buffer, data: Buffer, /) -> Buffer:
    """Of each slot, or 0 if it is empty."""

def numbers(offsets: Buffer, data: Buffer, /) -> tuple[Buffer, Buffer]:
    """Values as int64 (booleans and integers) and as doubles (integers and floats); 0 elsewhere."""

def keys(offsets: Buffer, data: Buffer, /) -> Column:
    """The name of every key of every record."""

def members(offsets: Buffer, data: Buffer, of_maps: bool, /) -> tuple[Buffer, Column, Column]:
    """The int64 size of each map or else array, 0 for other values; then all keys and all members."""

def contains(offsets: Buffer, data: Buffer, part: bytes, /) -> Buffer:
    """A byte for each text: whether it has the part."""

def between(codes: Buffer, low: int, high: int, /) -> Buffer:
    """A bit for each byte, as Arrow packs them: whether it is from `low` to `high`."""

def filled(offsets: Buffer, data: Buffer, /) -> Buffer:
    """The same for each slot: whether it has any bytes."""

def hashes(offsets: Buffer, data: Buffer, /) -> Buffer:
    """A 63-bit hash of each value, as int64. It never changes: saved states and samples depend on it."""

def choose_events(
    tag_offsets: Buffer,
    tags: Buffer,
    times: Buffer,
    indexes: Buffer,
    offsets: Buffer,
    data: Buffer,
    rows: Buffer,
    /,
) -> tuple[Column, Buffer, Buffer, Column]:
    """The same columns with only these rows."""

def put_back(offsets: Buffer, data: Buffer, new_offsets: Buffer, new: Buffer, rows: Buffer, /) -> Column:
    """The values, with the next of the new ones in each of these rows."""

def runs(offsets: Buffer, data: Buffer, most: int, /) -> list[tuple[bytes, int]] | None:
    """The value and length of each run of equal values. None if there are more than `most`."""

def have_one_shape(offsets: Buffer, data: Buffer, /) -> bool:
    """Whether the values differ only in which digits they have."""

def rename(offsets: Buffer, data: Buffer, old: Sequence[bytes], new: Sequence[bytes], /) -> Column:
    """Rename all at once. A renamed key displaces one that already had the new name."""

def rekey(
    offsets: Buffer, data: Buffer, prefix: bytes, old: bytes, new: bytes, levels: int, /
) -> tuple[Buffer, Column]:
    """Prefix the outermost keys, and replace `old` in the keys of so many levels.

    The byte for each row says whether that left a map with a key twice.
    """

def flatten(
    offsets: Buffer, data: Buffer, separator: bytes, levels: int, enters_arrays: bool, /
) -> tuple[Buffer, Column]:
    """Each map with so many levels of inner maps drawn up into it.

    The byte for each row says whether that gave a key twice, or one of more than 1,024 bytes.
    """

def parse_json(offsets: Buffer, data: Buffer, keeps_digits: bool, /) -> Column:
    """Each text as msgpack; like the next three, empty where it does not parse.

    With `keeps_digits`, a number that is no 64-bit integer becomes an ext that holds its text. The other
    functions read that as the number and print it as it was written. It must not get into a record.
    """

def parse_logfmt(offsets: Buffer, data: Buffer, /) -> Column:
    """A key with no value is true, but the first key must have one."""

def parse_ltsv(offsets: Buffer, data: Buffer, delimiter: bytes, label_delimiter: bytes, /) -> Column:
    """A label has no space or double quote."""

def parse_csv(offsets: Buffer, data: Buffer, delimiter: bytes, keys: Sequence[bytes], /) -> Column:
    """A line has exactly one field for each key. An empty field is nil, unless it is quoted."""

def join_lines(
    streams: Buffer,
    sizes: Buffer,
    marks: Buffer,
    ordinals: Buffer,
    texts: Buffer,
    moves: Buffer,
    max_rows: int,
    max_waiting: int,
    late: Buffer,
    /,
) -> tuple[Buffer, Buffer, Buffer, Buffer, Buffer]:
    """Gather each stream's rows into lines. A row of stream -1 is a line by itself. Numbers are int64.

    A stream follows `moves`, each a state, a bit of the row's `marks`, and the next state. With `ordinals`,
    rows are instead numbered pieces, a mark means the last, and `texts` are equal where their texts are.
    A line also ends at `max_rows`, if it has waited longest when all pass `max_waiting`, and
    finally if its newest row has a `late` byte.

    Gives the rows of the lines that ended; those lines' offsets, newest rows, and a byte each for whether
    they are whole; and for each row that still waits its line's newest row, or else -1.
    """

def link_pcre2(addresses: Buffer, /) -> None:
    """Take the library's functions, for the next three."""

def compile_pattern(source: bytes, options: int, names: Sequence[bytes], /) -> tuple[object, int, Buffer]:
    """The pattern, how many groups it has, and the int32 number of each named one (negative: none)."""

def extract(
    offsets: Buffer, data: Buffer, valid: Buffer, pattern: object, pieces: Sequence[Piece], /
) -> tuple[Buffer, Column]:
    """An Outcome byte for each text, and for each match a map from the pieces' texts to their groups."""

def replace(
    offsets: Buffer, data: Buffer, valid: Buffer, pattern: object, pieces: Sequence[Piece], what: int, /
) -> tuple[Buffer, Column]:
    """An Outcome byte for each text, and the text with the pieces in place of what is Replaced."""

def link_openssl(addresses: Buffer, /) -> None:
    """Take the library's functions, for `digest`."""

def digest(offsets: Buffer, data: Buffer, name: bytes, inner_key: bytes, outer_key: bytes, /) -> Column:
    """Each value's hash in hexadecimal. With an HMAC's two padded keys, that HMAC."""

def to_json(offsets: Buffer, data: Buffer, newline: bool, /) -> Column:
    """Each value as JSON text, perhaps with a line feed. An empty slot stays empty."""

def to_text(offsets: Buffer, data: Buffer, /) -> Column:
    """As JSON, but with no quotes around a string, and with names for NaN and the infinities."""

def join_json(count: int, fields: Sequence[Field], ending: bytes, /) -> Column:
    """For each of `count` rows: each field's prefix and its value as JSON, and then `ending`.

    A RAW cell is JSON already. Numbers are as in `to_csv`.
    """

def pack(count: int, head: bytes, fields: Sequence[Field], /) -> Column:
    """For each of `count` rows: `head`, then each field's prefix and value."""

def to_entries(offsets: Buffer, data: Buffer, times: Buffer, /) -> Column:
    """`[EventTime, record]` for each record and its int64 time in nanoseconds."""

def from_json(text: Buffer, /) -> Buffer:
    """Duplicate keys and invalid UTF-8 are kept. A number that msgpack cannot hold becomes its text."""

def to_csv(count: int, fields: Sequence[Field], marks: bytes, newline: bytes, null: bytes, /) -> Buffer:
    """`count` lines. `marks` is a delimiter and a quote; the fields' prefixes are not used.

    A STRING is quoted if it needs to be, and a RAW cell never is. An INT64 or a finite DOUBLE is its `repr`,
    but for 0.00001 and 1e-6. The quote is the last byte of `marks`.
    """

def from_csv(
    data: Buffer,
    cells: bytes,
    marks: Sequence[bytes],
    null: bytes | None,
    settings: Sequence[int],
    final: bool,
    patience: int,
    /,
) -> tuple[list[tuple[Buffer, Column]], Buffer, Buffer, int, int] | None:
    """Read whole lines as rows of INT64, DOUBLE and STRING cells. Unless `final`, more lines follow.

    A DOUBLE's high four bits may restrict its fraction: 1 for no padding, or else its digits plus 1.

    `marks` are the delimiter, quote, escape, comment marker, only line break, and line break within a value;
    each but the first may be empty. `settings` are the most characters and bytes in a quoted field, and
    whether to trim, take stray quotes, fill short rows and cut long ones.

    The result has each column's validity and values, as in a Field; each row's line; the line, start, end
    and number of fields of each record that is left out; and how many lines and bytes were used. Buffers
    of numbers are int64. It is None if over `patience` records are left out for a number that is not plain.
    """

def write_at(descriptor: int, parts: Sequence[Buffer], offset: int, skips_cache: bool, /) -> bool:
    """Write all the parts to a file, one after another, or raise OSError. No other thread may be using it.

    With `skips_cache` it waits for the disk, where that saves CPU. The result is whether it did.
    """
