import pytest


@pytest.fixture(autouse=True)
def _on_both_kernels(either_kernel):
    pass
