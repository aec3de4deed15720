"""Reading files, for the command and for `clframe.evaluate(path)`.

Only the columns that a call names are kept, and a cell is text until its role gives it a type.

- `paths.py` finds the files behind a path, a glob or a folder, and opens them.
- `wanted_columns.py` says which columns a call names, and what kind of thing each holds.
- `reading.py` reads all the files as one frame, through `csv_files.py`, `excel_files.py` and
  `json_files.py`. The first two share `header.py`.
- `cell_types.py` turns text into numbers and Booleans, and `alignment.py` gives a column one type
  in two frames.
- `writing.py` writes a table so that it reads back unchanged, with `formulas.py` for CSV.
"""
