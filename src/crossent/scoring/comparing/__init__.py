"""Rank several models on the same rows, with the job, the run and the summaries of `score`.

`api` opens the tables, `models` plans a job for however the models are laid out, and `result`
turns its summary into a `Ranking` and a report.
"""
