"""The one way out to an AnnData, and back: a file for each kind of result."""
