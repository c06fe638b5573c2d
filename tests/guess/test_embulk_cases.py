from functools import partial

import yaml

from forwarder.guess import SampleFile, guess_formats
from tests.support import outside_cases


def test_embulks_guesses():
    files = sorted(outside_cases("embulk-cases").glob("guess/*.csv"))
    assert files
    for file in files:
        seed, expected = (
            yaml.safe_load(file.with_name(f"{file.stem}_{part}.yml").read_text())
            for part in ("seed", "guessed")
        )
        guess = guess_formats([SampleFile(file.name, partial(file.open, "rb"))], [], seed)
        assert dict(guess.parser) == expected, file.name
