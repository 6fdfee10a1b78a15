"""Who hands over the cells: memory, a file or dask. No other folder knows which it is."""
