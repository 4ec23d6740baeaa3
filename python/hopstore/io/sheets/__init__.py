"""Readers that give any input file as batches of columns."""
