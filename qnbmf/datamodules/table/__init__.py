"""The reader behind `TableDataModule`. `source` is the way in, and `formats` chooses how a file is read.

A `text` file, a `workbook` or a data frame (`frames`, `parquet`) becomes a `Grid` of cells, which are read as
`numbers`. A grid holds `baskets`, or below a `header` a `Frame` of named `columns`. That is a `wide` table (`roles`,
`words`) or a `long` one. `matrices` have their names beside them.
"""
