site_name: clframe
strict: true
exclude_docs: /tools/
hooks: [docs/tools/site_hooks.py]
theme: {name: readthedocs, navigation_depth: 3}
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/tools/assembled_docstrings.py]
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - How to:
      - input.md
      - command-line.md
      - choosing-a-model.md
      - scorecards.md
      - language-models.md
      - scores.md
      - uncertainty.md
      - operating-points.md
      - decisions.md
      - verdicts.md
      - late-labels.md
      - few-labels.md
      - monitoring.md
      - disparity.md
      - classes.md
      - saved-tables.md
      - pictures.md
      - engines.md
  - Reference:
      - api.md
      - metrics.md
      - reference.md
      - conventions.md
      - from-scikit-learn.md
      - upgrading.md
  - Evidence:
      - methods.md
      - performance.md
