"""The command `clframe`.

`main.py` turns a command line, or through `job_file.py` a TOML file, into the steps of `steps.py`.
`arguments.py` derives the options from the methods, `inputs.py` reads the rows and joins their
labels, and `output.py` and `progress.py` are all that the command writes.
"""
