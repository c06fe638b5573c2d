"""Character sets, by Java's names or Python's."""

import codecs
import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Annotated, BinaryIO

from pydantic import AfterValidator

from forwarder.errors import DataError
from forwarder.formats.streams import stream_of

# Python knows Java's other names once "x-", "windows-" or "IBM" is out of the way.
_JAVA_NAMES = {
    "windows-31j": "cp932",
    "ms936": "gbk",
    "mswin-936": "gbk",
    "ms874": "cp874",
    "unicodebig": "utf-16",
    "unicodelittle": "utf-16",
    "utf-16le-bom": "utf-16",
    "eucjp-open": "euc_jp",
    "sjis_0213": "shift_jisx0213",
}
_UNDECODABLE = b"\xff"  # No UTF-8 text holds this byte.


@cache
def codec_name(charset: str) -> str:
    """Python's name for a character set; a ValueError if there is none."""
    name = charset.lower().removeprefix("x-")
    for candidate in (_JAVA_NAMES.get(name, name), re.sub(r"^(windows-|ibm-?|ms)0*", "cp", name)):
        try:
            "a".encode(candidate)  # Unlike `lookup`, this refuses codecs that are not for text.
        except (LookupError, ValueError):
            continue
        return codecs.lookup(candidate).name.removesuffix("-sig")
    raise ValueError(f"unknown charset '{charset}'; use a name such as UTF-8, UTF-16, MS932 or windows-1252")


def _known(charset: str) -> str:
    codec_name(charset)
    return charset


Charset = Annotated[str, AfterValidator(_known)]


def as_utf8(stream: BinaryIO, charset: str) -> BinaryIO:
    """The stream's text in UTF-8. What does not decode stays invalid there."""
    return stream if codec_name(charset) == "utf-8" else stream_of(_transcoded(stream, charset))


def _transcoded(stream: BinaryIO, charset: str) -> Iterator[bytes]:
    blocks = iter(partial(stream.read, 1 << 16), b"")
    try:
        for text in codecs.iterdecode(blocks, codec_name(charset), "forwarder.keep_invalid"):
            yield text.encode(errors="surrogateescape")
    except UnicodeError as error:
        raise DataError(f"{error}; name the byte order in charset, as in UTF-16LE") from None


def printable(data: bytes, charset: str) -> str:
    """Bytes from `as_utf8` as text, with those that did not decode written like \\x81."""
    if codec_name(charset) != "utf-8":
        data = data.replace(_UNDECODABLE, b"")
    return data.decode(errors="backslashreplace")


def _keep_invalid(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    spelled = "".join(f"\\x{byte:02x}" for byte in error.object[error.start : error.end])
    return _UNDECODABLE.decode(errors="surrogateescape") + spelled, error.end


codecs.register_error("forwarder.keep_invalid", _keep_invalid)
