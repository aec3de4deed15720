# These run the tools of the environment that CONTRIBUTING.md sets up, so their versions are its own.
repos:
  - repo: local
    hooks:
      - {id: lint, name: ruff check, entry: .venv/bin/ruff check --fix, language: system, types_or: [python, jupyter]}
      - {id: format, name: ruff format, entry: .venv/bin/ruff format, language: system, types_or: [python, jupyter]}
      - {id: types, name: mypy, entry: .venv/bin/mypy, language: system, files: ^src/, pass_filenames: false}
      - {id: layers, name: import layers, entry: .venv/bin/lint-imports, language: system, files: ^src/, pass_filenames: false}
