"""Builds the kernel with sanitizers, then runs one target under libFuzzer."""

import argparse
import importlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import atheris  # type: ignore[import-untyped]

ROOT = Path(__file__).parents[2]
FLAGS = "-g"
SANITIZERS = "-fsanitize=address,fuzzer-no-link,undefined -fsanitize-trap=undefined"


def restart_sanitized(folder: Path) -> None:
    """AddressSanitizer must be loaded before the interpreter starts."""
    environment = {"CC": "clang", "LDSHARED": "clang -shared", "CFLAGS": f"{FLAGS} {SANITIZERS}"}
    build = ["build_ext", "--build-lib", folder, "--build-temp", folder / "objects"]
    subprocess.run(
        [sys.executable, "setup.py", "-q", *build], cwd=ROOT, env=os.environ | environment, check=True
    )
    environment = {
        "LD_PRELOAD": str(Path(atheris.path()) / "asan_with_fuzzer.so"),
        "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=32:malloc_context_size=5",
        "PYTHONMALLOC": "malloc",
    }
    os.execve(sys.executable, [*sys.orig_argv, "--sanitized"], os.environ | environment)


def load_kernels(folder: Path) -> None:
    for library in sorted(folder.rglob("*.abi3.so"), reverse=True):  # forwarder's imports protocol's
        name = ".".join(library.relative_to(folder).parts).removesuffix(".abi3.so")
        spec = importlib.util.spec_from_file_location(name, library)
        assert spec is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.fuzz", description=__doc__)
    parser.add_argument("target", choices=["decoder", "kernel", "fields", "sources"])
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--replay", help="run this saved input and no other")
    parser.add_argument("--sanitized", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()

    folder = ROOT / "build" / "fuzz" / arguments.target
    corpus, library = folder / "corpus", folder.with_name("sanitized")
    corpus.mkdir(parents=True, exist_ok=True)
    if not arguments.sanitized:
        restart_sanitized(library)
    load_kernels(library)
    # The kernel target is steered by the C alone: instrumenting the twin would only slow it.
    steering = {"decoder": "protocol", "sources": "receiver.sources"}.get(arguments.target, "bench")
    with atheris.instrument_imports(include=[steering]):
        target = importlib.import_module(f"bench.fuzz.{arguments.target}")
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [f"-max_total_time={arguments.seconds}", f"-artifact_prefix={folder}/", "-max_len=2048"]
    flags += ["-timeout=60", "-print_final_stats=1", arguments.replay or str(corpus)]
    atheris.Setup([sys.argv[0], *flags], target.test)
    atheris.Fuzz()


main()
