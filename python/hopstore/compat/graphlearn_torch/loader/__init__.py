"""Batches of sampled nodes."""
