"""`hopstore.save`: from what a Python program holds to a stored dataset."""
