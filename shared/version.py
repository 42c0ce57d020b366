"""The installed version of the package."""

from importlib import metadata

try:
    VERSION = metadata.version("passerby")
except metadata.PackageNotFoundError:  # a copy of the package that pip did not install
    VERSION = "unknown"
