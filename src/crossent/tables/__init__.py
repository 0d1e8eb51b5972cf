"""Files and data frames in, batches of rows out.

`open_table` takes a path, a glob, `-` or a data frame. Its `Table` streams `Batch`es, whose
`Column`s give their cells as numbers or text, and name the row of any cell that is neither.

>>> table = open_table({"Colour": ["red", " red", "blue"], "share": ["50%", "0,25", "0.25"]})
>>> table.counts(table.find("colour"))
{'red': 2, 'blue': 1}
>>> table.head()["share"].numbers()
array([0.5 , 0.25, 0.25])
"""

from crossent.tables.columns import Column, DictionaryEncoded
from crossent.tables.joins import align_by_id, group_by_id, join_by_position, zip_batches
from crossent.tables.sources import Source, open_table
from crossent.tables.table import Batch, Table, fold, listing

__all__ = [
    "Batch",
    "Column",
    "DictionaryEncoded",
    "Source",
    "Table",
    "align_by_id",
    "fold",
    "group_by_id",
    "join_by_position",
    "listing",
    "open_table",
    "zip_batches",
]
