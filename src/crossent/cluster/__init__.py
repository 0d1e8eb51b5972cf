"""Work on a Dask cluster that the caller runs."""
