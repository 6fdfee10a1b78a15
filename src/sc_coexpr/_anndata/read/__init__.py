"""The one way into an AnnData: counts, depth, genes and groups."""
