"""How much of a loss is miscalibration, measured on a sample of the rows.

`recalibration` is the map, with `frames` for named columns and `storage` for its file, and
`applying` puts a file through it. `fitting` fits it, by a `regression` on the features in `curves`.
`miscalibration` chooses among the fits on held-out rows, `verdict` names the fault, and
`reliability` bins the forecasts for a diagram.
"""
