from pathlib import Path

from hypothesis import settings

pytest_plugins = [
    f"tests.fixtures.{module.stem}" for module in sorted(Path(__file__).parent.glob("fixtures/[!_]*.py"))
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
