"""Streams sheets into a stored dataset."""
