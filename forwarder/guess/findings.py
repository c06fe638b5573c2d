"""What a guess has to tell the user besides the options."""

from dataclasses import dataclass, field


@dataclass
class Findings:
    doubts: list[str] = field(default_factory=list)
    """The sample can be read in more than one way. Each names the option that decides; `run` stops."""
    remarks: list[str] = field(default_factory=list)
    """Choices that lose nothing but may surprise."""


def shown(value: str) -> str:
    """A short, harmless quotation of the user's data."""
    return repr(value if len(value) <= 60 else f"{value[:57]}...")
