"""The reader behind `TableDataModule`. `formats.read_table` is the way in, and `frames.read_data_frame` for pandas.

A file becomes a `Grid` of cells (`text`, `workbook`), whose texts are read as numbers (`numbers`). A grid holds
`baskets`, or a `Frame` of named `columns` (`header`). A large, `clean` text file and typed columns (`frames`) become a
`Frame` directly. That is a `wide` table (`roles`, `words`) or a `long` one. `matrices` have their names beside them.
"""
