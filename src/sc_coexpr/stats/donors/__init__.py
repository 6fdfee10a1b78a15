"""Tests of pairs and of gene sets, with donors as the replicates."""
