"""Reads and writes JSDL. lxml is slow to import, so import this package only where it is needed."""

from jdl.jsdl.reader import read_jsdl, read_jsdl_element
from jdl.jsdl.writer import write_jsdl, write_jsdl_element

__all__ = ["read_jsdl", "read_jsdl_element", "write_jsdl", "write_jsdl_element"]
