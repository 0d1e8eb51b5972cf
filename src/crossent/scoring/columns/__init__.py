"""Work out what a table's columns mean, by four rules.

1. Typed options win (`finding`).
2. Every reading is listed: a `survey` of the columns gives `candidates` for the truth and the
   model, and `pairing` matches their `classes` to make the `readings`.
3. A reading is taken if it is the only one, or the only one with conventional `names`. Otherwise
   the error lists the choices (`finding`). Its `layout` says how to read the rows.
4. `evidence` from all the rows may then refuse a guessed reading, or leave it in `doubt` beside
   another. It never chooses one.
"""
