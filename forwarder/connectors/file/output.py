"""The `file` output. Files are staged in a dot-folder beside their target, synced and renamed."""

import fcntl
import io
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pydantic import Field

from forwarder import faults
from forwarder.config.options import LocalPath
from forwarder.connectors.file import appending
from forwarder.connectors.file.names import (
    INDEX,
    PLACEHOLDERS,
    WHOLE_PATH,
    FileNames,
    NameOptions,
    first_free,
)
from forwarder.connectors.file.uncached import UncachedFile
from forwarder.connectors.file.writer import FileWriter
from forwarder.contract import Json, Output, Task, Tie, Transaction, Writer
from forwarder.durable import make_directories, sync_directory
from forwarder.errors import ConfigError, ForwarderError, StagedRowsLost
from forwarder.formats.sink import FileFormat, FileFormatOptions
from forwarder.log import log
from forwarder.pages import RECORDS, Page

_COMMITTING = ".committing"
"""Once this marker exists, a staged file that is gone has been renamed, not lost."""
_MOST_OPEN_FILES = 64
_FOLDER_TRIES = 3


class FileOutputOptions(NameOptions, FileFormatOptions):
    path_prefix: LocalPath | None = Field(
        None, description=f"What each file's path starts with. Folders are created. {PLACEHOLDERS}"
    )
    path: LocalPath | None = Field(None, min_length=1, description=WHOLE_PATH)
    symlink_path: LocalPath | None = Field(None, description="With `path`: a link to the latest file.")
    append: bool = Field(
        False, description="Add the rows to the file `path_prefix`.`file_ext`, in place of writing new files."
    )
    file_ext: str | None = Field(None, description="What each file's name ends with.")
    sequence_format: str = Field(
        "%03d.%02d.", description="The middle of the name, given the task's and the file's number."
    )


class _File(NamedTuple):
    staged: Path
    target: Path
    size: int
    prefix: str | None = None
    """Reports of the first release lack it."""

    def is_intact(self) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError):
            return self.staged.stat().st_size == self.size
        return False


def _loss(staged: Path, published: Collection[_File]) -> ForwarderError:
    message = f"the staged file {staged} is missing or has changed; was its folder moved or deleted?"
    prefixes = [file.prefix for file in published if file.prefix is not None]
    return StagedRowsLost(message, prefixes) if len(prefixes) == len(published) else ForwarderError(message)


class FileOutput(Output):
    options: FileOutputOptions

    def __init__(self, options: FileOutputOptions) -> None:
        super().__init__(options)
        self._format = FileFormat(options)
        self._names = FileNames(options, options.symlink_path)
        self.takes_records = self._format.takes_records
        self._staged_format = self._format.continuation() if options.append else self._format
        self._is_numbered = INDEX in (options.path or "")
        """Then a file's name does not tell which transaction wrote it, and only the marker does."""
        if INDEX in os.path.dirname(options.path or ""):
            raise ConfigError(f"{INDEX} belongs in the file's own name, not in a folder's", "path")
        if options.path is not None:
            return
        if options.symlink_path:
            raise ConfigError("'symlink_path' needs 'path'", "symlink_path")
        if not options.append:
            self.one_task = self._names.ignores_task
            self.claim = os.path.realpath(f"{options.path_prefix}{options.sequence_format}{options.file_ext}")
        elif not os.path.basename(options.path_prefix or "") or "sequence_format" in options.model_fields_set:
            message = (
                "with `append`, path_prefix must end in the file's name, and there is no sequence_format"
            )
            raise ConfigError(message, "append")

    def check_for_daemon(self) -> None:
        self._names.template.bind(RECORDS)

    def ties(self) -> list[Tie]:
        return [Tie("folder", os.path.dirname(self._names.literal_prefix))]

    def check(self, schema: pa.Schema) -> None:
        self._format.check(schema)

    def begin(self, txn: Transaction) -> None:
        stage = self._stage(txn)
        try:
            if (
                txn.of_events and not self._is_numbered
            ):  # If a power cut takes it away, the journal has its rows.
                make_directories(stage.parent)
                stage.mkdir(exist_ok=True)
            else:
                make_directories(stage)
        except OSError as error:
            reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise ForwarderError(f"cannot write to {stage.parent}: {reason}") from None

    def open(self, txn: Transaction, task: Task) -> Writer:
        stage, names, appends = self._stage(txn), self._names, self.options.append

        def start(prefix: str, number: int) -> _StagedFile:
            target = names.appended_name(prefix) if appends else names.name(txn, prefix, task.index, number)
            path = stage / f".{task.index}.{task.attempt}.{number}"
            return _StagedFile(path, prefix, target, appends, self._staged_format, txn)

        return _DiskWriter(names, txn, task, start, stage)

    def prepare(self, txn: Transaction, reports: Sequence[Json]) -> None:
        targets = set()
        for file in self._files(txn, reports):
            staged, target = file.staged, file.target
            if not file.is_intact():
                raise ForwarderError(f"the staged file {staged} is missing or has changed")
            make_directories(target.parent)
            if target.is_dir() or (target in targets and not (self.options.append or self._is_numbered)):
                raise ForwarderError(f"cannot write {target}: a folder or another task's file has that name")
            if not os.access(target.parent, os.W_OK) or target.parent.stat().st_dev != staged.stat().st_dev:
                raise ForwarderError(f"cannot move files from {staged.parent} to {target.parent}")
            targets.add(target)

    def commit(self, txn: Transaction, reports: Sequence[Json]) -> None:
        files = list(self._files(txn, reports))
        published = self._published(txn, files)
        header = self._format.header(txn.schema) if self.options.append else b""
        for file in files:
            if file in published:
                appending.complete(file.target)
            elif self._publish(file, header):
                published.add(file)
                faults.point("rename")
        for folder in () if self.options.append else {file.target.parent for file in files}:
            with suppress(FileNotFoundError):  # Whoever reads these files has taken them away.
                sync_directory(folder)
        if lost := [file.staged for file in files if file not in published]:
            raise _loss(lost[0], published)
        if not txn.hosted and self.claim and not self.one_task:
            stale = self._names.name(txn, self._names.literal_prefix, txn.task_count)
            if os.path.exists(stale):
                log.warning(
                    "an earlier run had more tasks, and its further files are still there", first=stale
                )

    def release(self, txn: Transaction) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            shutil.rmtree(self._stage(txn))

    abort = release

    def _stage(self, txn: Transaction) -> Path:
        return Path(os.path.dirname(self._names.fixed_prefix(txn)), f".forwarder-{txn.key}")

    def _files(self, txn: Transaction, reports: Sequence[Json]) -> Iterator[_File]:
        stage = self._stage(txn)
        for report in reports:
            for staged, target, *rest in report["files"]:
                yield _File(stage / staged, stage.parent / target, *rest)

    def _published(self, txn: Transaction, files: Sequence[_File]) -> set[_File]:
        """The files that an earlier try has published. It leaves the marker, unless some are lost."""
        marker = self._stage(txn) / _COMMITTING
        gone = {file for file in files if not file.staged.exists()}
        if marker.exists():  # It is looked for last, since the folder may be moved at any moment.
            return gone
        if not gone and all(file.is_intact() for file in files):
            with suppress(FileNotFoundError):
                if files:
                    marker.touch()
                    if not txn.of_events or self._is_numbered:
                        sync_directory(marker.parent)
                return set()
        # Only a daemon's new files have names that nothing else could have written.
        published = {file for file in gone if txn.hosted and self.claim and file.target.exists()}
        if len(published) == len(files):
            return published
        lost = (file.staged for file in files if file not in published and not file.is_intact())
        raise _loss(next(lost, marker), published)

    def _publish(self, file: _File, header: bytes) -> bool:
        """False if the staged file is gone."""
        for _ in range(_FOLDER_TRIES):
            if not file.staged.exists():
                return False
            try:
                make_directories(file.target.parent)
                if self.options.append:
                    appending.append(file.staged, file.target, header)
                    _link(file, file.target)
                elif self._is_numbered:
                    _link(file, _move_to_first_free(file))
                else:
                    file.staged.replace(file.target)
                    _link(file, file.target)
                return True
            except FileNotFoundError:
                continue  # The stage has been moved, or only the target's folder.
            except OSError as error:
                raise ForwarderError(f"cannot write {file.target}: {error.strerror}") from None
        raise ForwarderError(f"cannot write {file.target}: its folder keeps going away")


def _move_to_first_free(file: _File) -> Path:
    folder = os.open(file.target.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # against other destinations that number their files here
        return file.staged.replace(first_free(str(file.target), os.path.lexists))
    finally:
        os.close(folder)


def _link(file: _File, target: Path) -> None:
    """The link has the time of its file's slice, so that late events do not lead it back."""
    if "\0" not in (file.prefix or ""):
        return
    _, name, start = (file.prefix or "").split("\0")
    link, time = Path(name), int(start or 0)
    try:
        if link.is_symlink() and link.exists() and (link.samefile(target) or link.lstat().st_mtime > time):
            return
        make_directories(link.parent)
        new = link.with_name(f".{link.name}.{file.staged.parent.name}")
        new.unlink(missing_ok=True)
        new.symlink_to(os.path.abspath(target))
        os.utime(new, (time, time), follow_symlinks=False)
        new.replace(link)
    except OSError as error:
        log.warning("cannot make the link to the latest file", link=name, error=error.strerror)


class _StagedFile:
    def __init__(
        self, path: Path, prefix: str, target: str, is_appended: bool, format: FileFormat, txn: Transaction
    ) -> None:
        self.path = path
        self._prefix = prefix
        self._target = target
        self._is_appended = is_appended
        # In a daemon other threads bring the next rows meanwhile. A job's task has to do that itself.
        self._uncached = UncachedFile(path.open("wb", buffering=0), may_wait=txn.hosted)
        self.file = io.BufferedWriter(self._uncached)
        self._writer = format.open(self.file, txn.schema)

    def write(self, page: Page) -> None:
        self._writer.write(page)

    def finish(self) -> list[str | int]:
        with self.file:
            self._writer.finish()
            if self._is_appended:
                self.file.write(appending.trailer(Path(self._target)))
            self.file.flush()
            self._uncached.sync()
            target = os.path.relpath(self._target, self.path.parents[1])
            return [self.path.name, target, self.file.tell(), self._prefix]

    def discard(self) -> None:
        with suppress(OSError):
            self.file.close()
        self.path.unlink(missing_ok=True)


class _DiskWriter(FileWriter):
    def __init__(
        self,
        names: FileNames,
        txn: Transaction,
        task: Task,
        start: Callable[[str, int], _StagedFile],
        stage: Path,
    ) -> None:
        super().__init__(names, txn, task, start, _MOST_OPEN_FILES, str(stage))
        self._stage = stage

    def write(self, page: Page) -> None:
        with self._naming_the_folder():
            super().write(page)

    def finish(self) -> Json:
        with self._naming_the_folder():
            report = super().finish()
            sync_directory(self._stage)
        return report

    @contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        """The system's error for a failed write has no path, so it does not tell which disk is full."""
        try:
            yield
        except OSError as error:
            error.filename = error.filename or str(self._stage.parent.absolute())
            raise
