"""Sorting cells on a cluster: the package's shuffle in rounds against dask's ``X[order]``.

Usage: python benchmarks/shuffle.py [N_CHUNKS ...]

There are as many bands as chunks. Chunks are small, so this shows the cost of the tasks.
"""

import sys
import time

import dask.array as da
import numpy as np
from common import show
from distributed import Client, wait
from scipy import sparse

from sc_coexpr._counts import bands, sources
from sc_coexpr._counts.chunked import ChunkedMatrix
from sc_coexpr._runtime.workers import Workers

CELLS, GENES = 1000, 500


def in_rounds(matrix, order):
    with Workers(quiet=True) as workers:
        wanted = [(order, np.arange(GENES))]
        n_entries = bands._ENTRIES_PER_BAND * matrix.numblocks[0]
        (cells,) = bands.arrange(ChunkedMatrix(matrix, workers), wanted, [n_entries], workers)
        cells.add_up(lambda part, _: (np.ones(1),), workers, "")


def by_dask(matrix, order):
    wait(matrix[order].persist())


def main(sizes):
    sources._LEAST_ROWS = CELLS
    chunk = sparse.csr_matrix(np.random.default_rng(0).poisson(0.1, (CELLS, GENES)).astype("f4"))
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with Client(dashboard_address=None, **options) as client:

        def cpu_seconds():
            return time.process_time() + sum(client.run(time.process_time).values())

        rows = []
        for n_chunks in [4, *sizes]:
            layout = (CELLS,) * n_chunks, (GENES,)
            matrix = da.map_blocks(chunk.copy, chunks=layout, meta=chunk[:0, :0]).persist()
            order = np.random.default_rng(0).permutation(CELLS * n_chunks)
            wait(matrix)
            rows.append({"chunks": n_chunks})
            for sort in (in_rounds, by_dask):
                start = cpu_seconds()
                sort(matrix, order)
                rows[-1][sort.__name__] = cpu_seconds() - start
    show("CPU seconds of all processes", rows[1:])


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or [16, 64, 128])
