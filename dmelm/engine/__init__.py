"""Row blocks, passes over them, running and memory: all that knows dask."""
