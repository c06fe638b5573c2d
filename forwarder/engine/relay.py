"""What the engine needs from an output whose rows go on to a receiver's own destinations."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from forwarder.contract import Json, Output, Transaction, Writer


@dataclass
class Share:
    """One line of a summary. Read = written + filtered + rejected, unless it was skipped."""

    name: str
    type: str
    read: int = 0
    written: int = 0
    filtered: int = 0
    rejected: int = 0
    exactly_once: bool = True
    skipped: str | None = None
    """Why this destination got nothing."""


class RelayWriter(Writer, ABC):
    @abstractmethod
    def await_open(self) -> None:
        """It takes pages before its receiver has answered. This waits for that answer."""

    @abstractmethod
    def wind_up(self) -> None:
        """Start to finish without waiting, so that all of a task's receivers do so at once."""


class Relay(Output, ABC):
    """What it sent and never prepared, the receiver drops by itself in time."""

    @abstractmethod
    def stranded(self, txn: Transaction, reports: Sequence[Json]) -> list[int]:
        """The positions of the reports whose rows are no longer where they were left."""

    @abstractmethod
    def shares(self, txn: Transaction, sent: Share) -> list[Share]:
        """After `prepare`: this destination's lines of the summary, given what was sent."""

    def close(self) -> None:
        """No call follows."""
