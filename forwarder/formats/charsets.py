"""Character sets, by Java's names or Python's."""

import codecs
import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, BinaryIO

from pydantic import AfterValidator

from forwarder.errors import DataError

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


def utf8_reader(stream: BinaryIO, charset: str) -> Callable[[int], bytes]:
    """A `read` that gives the stream's text as UTF-8. What does not decode stays invalid there."""
    codec = codec_name(charset)
    if codec == "utf-8":
        return stream.read
    decoder = codecs.getincrementaldecoder(codec)("forwarder.keep_invalid")

    def read(size: int) -> bytes:
        while True:
            data = stream.read(size)
            try:
                text = decoder.decode(data, final=not data)
            except UnicodeError as error:
                raise DataError(f"{error}; add the byte order to charset, as in {charset}LE") from None
            if text or not data:
                return text.encode(errors="surrogateescape")

    return read


def printable(data: bytes, charset: str) -> str:
    """Bytes from `utf8_reader` as text, with those that did not decode written like \\x81."""
    if codec_name(charset) != "utf-8":
        data = data.replace(_UNDECODABLE, b"")
    return data.decode(errors="backslashreplace")


def _keep_invalid(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    spelled = "".join(f"\\x{byte:02x}" for byte in error.object[error.start : error.end])
    return _UNDECODABLE.decode(errors="surrogateescape") + spelled, error.end


codecs.register_error("forwarder.keep_invalid", _keep_invalid)
