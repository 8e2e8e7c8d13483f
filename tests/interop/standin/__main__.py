"""Prints the folder for LD_LIBRARY_PATH."""

from tests.interop.standin.build import built

print(built())
