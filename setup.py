"""The C kernel. Where it cannot be built, the package installs without it and uses the Python twin."""

from glob import glob

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "protocol.native._compiled",
            sources=sorted(glob("protocol/native/c/*.c")),
            depends=sorted(glob("protocol/native/c/*.h")),
            # Fused multiply-adds would round event times differently from the twin.
            extra_compile_args=["-O3", "-std=gnu11", "-fvisibility=hidden", "-ffp-contract=off"],
            optional=True,
        )
    ]
)
