"""The start of a file: its compression, its charset and its text."""

import codecs
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import BinaryIO

from forwarder.contract import Json
from forwarder.errors import ConfigError, DataError
from forwarder.formats.charsets import codec_name
from forwarder.guess.findings import Findings
from forwarder.registry import load_plugin

COMPRESSIONS = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
}
_MAX_LAYERS = 3
_UNREADABLE = {
    re.compile(rb"PK\x03\x04"): "a ZIP archive or an Excel workbook; unpack it, or save it as CSV",
    re.compile(rb"\xd0\xcf\x11\xe0"): "an Excel workbook; save it as CSV",
    re.compile(rb"\xfd7zXZ"): "compressed with xz, for which there is no decoder; unpack it",
    re.compile(rb"(?s).{257}ustar[\0 ]"): "a tar archive; unpack it",
    **{magic: f"compressed with {name}; add it to `decoders`" for name, magic in COMPRESSIONS.items()},
}
_JAVA_NAMES = {"CP932": "MS932", "SHIFT_JIS": "MS932", "CP949": "MS949"}


@dataclass(frozen=True)
class SampleFile:
    path: str
    open: Callable[[], AbstractContextManager[BinaryIO]]
    """Opens the file's raw bytes."""


@dataclass(frozen=True)
class Sample:
    path: str
    data: bytes
    whole: bool

    def text(self, charset: str) -> str:
        """Without a byte order mark, or a last line that the sample cuts short."""
        try:
            text = self.data.decode(codec_name(charset), "replace").removeprefix("\ufeff")
        except ValueError as error:
            raise ConfigError(str(error), "parser", "charset") from None
        return text if self.whole else text[: max(text.rfind("\n"), text.rfind("\r")) + 1] or text


def read_sample(file: SampleFile, decoders: Sequence[Json], size: int) -> Sample:
    with file.open() as stream:
        for section in decoders:
            stream = load_plugin("decoder", section).wrap(stream)
        data = b""
        try:
            while len(data) <= size and (block := stream.read(size + 1 - len(data))):
                data += block
        except DataError as error:
            raise DataError(f"{file.path}: {error}") from None
    return Sample(file.path, data[:size], len(data) <= size)


def unwrap(
    file: SampleFile, decoders: Sequence[Json], size: int, guessers: Collection[str]
) -> tuple[list[Json], Sample]:
    """The given decoders and any more that the file needs, and a sample of what comes out of them."""
    found = list(decoders)
    while True:
        sample = read_sample(file, found, size)
        name = next((name for name, magic in COMPRESSIONS.items() if magic.match(sample.data)), None)
        if name is None or name not in guessers or len(found) >= _MAX_LAYERS:
            break
        found.append({"type": name})
    for magic, what in _UNREADABLE.items():
        if magic.match(sample.data):
            raise ConfigError(f"{file.path} is {what}")
    return found, sample


def guess_charset(sample: Sample, findings: Findings) -> str:
    start = sample.data[:256]
    if start.count(0) * 4 < len(start):  # ASCII saved as UTF-16 is valid UTF-8 too, full of NULs.
        with suppress(UnicodeDecodeError):
            codecs.getincrementaldecoder("utf-8")().decode(sample.data, sample.whole)
            return "UTF-8"
    import chardet

    found = chardet.detect(sample.data, prefer_superset=True)
    if found["encoding"] is None:
        raise ConfigError(f"{sample.path} is not text, nor in a format that can be guessed")
    name = found["encoding"].upper().removesuffix("-SIG").replace("-LE", "LE").replace("-BE", "BE")
    name = _JAVA_NAMES.get(name, name)
    if not name.startswith("UTF-"):
        findings.doubts.append(
            f"the text is not UTF-8, and its bytes alone cannot prove what it is; it looks like {name}: "
            f"set `charset: {name}`, or the right one, under `parser`"
        )
    return name


def guess_newline(text: str) -> str | None:
    """None for mixed line breaks, as spreadsheets save: the option would rewrite those inside cells."""
    crlf = text.count("\r\n")
    counts = {"LF": text.count("\n") - crlf, "CRLF": crlf, "CR": text.count("\r") - crlf}
    found = [name for name, count in counts.items() if count] or ["LF"]
    return found[0] if len(found) == 1 else None
