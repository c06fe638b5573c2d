from types import SimpleNamespace

from tests.support import jobs


def _landing_in(folder, config):
    return SimpleNamespace(
        config=config,
        ids=lambda: jobs.ids(folder / "out"),
        leftovers=lambda: jobs.leftovers(folder),
        replaces=False,
    )


def file(request, tmp_path):
    return _landing_in(tmp_path, jobs.files(tmp_path / "out"))


def forward(request, tmp_path):
    receiver = request.getfixturevalue("daemon")(jobs.route())
    return _landing_in(receiver.folder, jobs.forward(receiver))


CASES = {"file": file, "forward": forward}
