"""Differential expression: thinned into counts, and tested."""
