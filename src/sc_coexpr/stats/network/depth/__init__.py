"""The correction of the depth: from reference genes, and then in the sums of pairs."""
