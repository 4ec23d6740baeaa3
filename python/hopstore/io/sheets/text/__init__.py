"""Delimited text: from bytes to blocks of lines, records, and columns of strings."""
