"""Sums over cells for every pair of genes: panels, tiles, sparse products and depth nodes."""
