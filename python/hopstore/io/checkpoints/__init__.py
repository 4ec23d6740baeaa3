"""Checkpoints of tables and embeddings. docs/checkpoints.md has their use and format."""
