site_name: clframe
strict: true
exclude_docs: /tools/
hooks: [docs/tools/site_hooks.py]
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/tools/attached_methods.py]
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
  - expressions.md
  - Choosing a model:
      - choosing/cross-validation.md
      - choosing/uncertainty.md
      - choosing/scores.md
      - choosing/classes.md
  - Thresholds and gates:
      - gates/thresholds.md
      - gates/operating-points.md
      - gates/verdicts.md
      - gates/disparity.md
  - Judging a language model:
      - language-models/answers.md
      - language-models/few-labels.md
  - Validating a scorecard:
      - scorecards/validation.md
  - Running in production:
      - production/monitoring.md
      - production/late-labels.md
      - production/command-line.md
      - production/review.md
      - production/pictures.md
  - Working at scale:
      - scale/saved-tables.md
      - scale/engines.md
  - recipes.md
  - Reference:
      - reference/api.md
      - reference/metrics.md
      - reference/terms.md
      - reference/input.md
      - reference/conventions.md
      - reference/what-works-with-what.md
      - reference/from-scikit-learn.md
  - Evidence:
      - evidence/methods.md
      - evidence/performance.md
  - CHANGELOG.md
