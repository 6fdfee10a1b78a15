"""The name of every slot that this package writes, by the kind of result."""
