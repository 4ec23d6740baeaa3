"""The low-level objects. Import them from `wholememory_binding`."""
