"""Modules of co-expressed genes, and how strongly each cell expresses them."""
