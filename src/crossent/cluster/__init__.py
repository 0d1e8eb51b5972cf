"""Tasks on a Dask cluster that the caller runs. Nothing here starts one, or listens on a port.

`tasks` is the caller's side, and `worker` is what runs inside a task.
"""
