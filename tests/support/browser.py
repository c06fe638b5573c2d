"""A page as headless Chromium holds it once its scripts have run."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from html.parser import HTMLParser

from tests.support import unavailable

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}


@dataclass
class Element:
    tag: str
    attributes: dict = field(default_factory=dict)
    children: list = field(default_factory=list)

    @property
    def text(self):
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    def all(self, *tags):
        """The elements below this one that have any of these tags, in the page's order."""
        found = []
        for child in self.children:
            if isinstance(child, Element):
                found += [child] * (child.tag in tags) + child.all(*tags)
        return found

    def rows(self):
        """The text of each table row's cells."""
        return [[" ".join(cell.text.split()) for cell in row.all("th", "td")] for row in self.all("tr")]


class _Tree(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("document")]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        self.open[-1].children.append(element)
        if tag not in _VOID:
            self.open.append(element)

    def handle_endtag(self, tag):
        self.open.pop()

    def handle_data(self, text):
        self.open[-1].children.append(text)


def browse(url, screenshot=None, size=(1200, 800), script_seconds=0):
    """The document at a loopback URL. `script_seconds` of the page's own time pass first."""
    names = [os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    chromium = next(filter(None, map(shutil.which, filter(None, names))), None) or unavailable("Chromium")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*_FLAGS, f"--user-data-dir={profile}", "--window-size={},{}".format(*size), "--dump-dom"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)  # Chromium will not start as root otherwise.
        flags += [f"--screenshot={screenshot}"] * bool(screenshot)
        flags += [f"--virtual-time-budget={script_seconds * 1000:.0f}"] * bool(script_seconds)
        done = subprocess.run([chromium, *flags, url], capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0 and done.stdout, done.stderr
    tree = _Tree()
    tree.feed(done.stdout)
    return tree.open[0]
