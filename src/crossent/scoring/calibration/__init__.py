"""How much of a loss is miscalibration, measured on a sample of the rows.

`recalibration` is the map (temperature scaling with a bias for each class), `regression` fits it,
and `miscalibration` cross-validates the fit to find what it saves.
"""
