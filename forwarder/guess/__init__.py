"""Working out how to read a file from a sample of it. See docs/guess.md."""

from forwarder.guess.formats import Guess, guess_for_run, guess_formats, needs_guess
from forwarder.guess.sample import SampleFile

__all__ = ["Guess", "SampleFile", "guess_for_run", "guess_formats", "needs_guess"]
