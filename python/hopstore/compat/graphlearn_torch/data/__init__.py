"""Graphs, features, and the dataset that holds them."""
