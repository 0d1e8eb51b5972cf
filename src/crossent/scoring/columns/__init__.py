"""Work out what a table's columns mean.

A `survey` of the first rows and the `roles` that names suggest give `candidates` for the truth and
the model. `finding` picks the one pair that fits, as a `layout`, unless `doubts` remain. The long
form is recognised (`long_form`) and turned into lists (`widening`) before any of that, and so are
dicts and percentages (`spelling`). `indexes` checks that two tables' rows may pair by position.
"""
