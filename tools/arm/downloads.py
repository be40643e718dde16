"""Unpacks software for aarch64 in a folder, and installs nothing on this machine."""

import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from .commands import output_of

# That of Debian 12, which has the qemu that count_blocks.c is written for.
PYTHON_VERSION = "3.11"
WHEEL_PLATFORMS = ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64")


def unpack_wheels(folder: Path, *names: str) -> None:
    """Takes the versions that this Python has."""
    install = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "install", "--no-deps"]
    platforms = [f"--platform={platform}" for platform in WHEEL_PLATFORMS]
    pinned = [f"{name}=={version(name)}" for name in names]
    output_of(*install, *platforms, "--python-version", PYTHON_VERSION, "--target", folder, *pinned)


def unpack_debian_packages(folder: Path, *names: str) -> None:
    """Reads the machine's sources, but keeps lists of its own, so that apt gains no architecture."""
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch)
        (state / "lists/partial").mkdir(parents=True)
        settings = {
            "APT::Architecture": "arm64",
            "APT::Architectures": "arm64",
            "Dir::State": state,
            "Dir::State::status": "/dev/null",
            "Dir::Cache": state,
        }
        apt = ["apt-get", "-qq", *(f"--option={name}={value}" for name, value in settings.items())]
        output_of(*apt, "update")
        output_of(*apt, "download", *names, within=state)
        for package in state.glob("*.deb"):
            output_of("dpkg-deb", "--extract", package, folder)
