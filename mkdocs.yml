site_name: crossent
site_description: "Cross-entropy, entropy and KL divergence: exact, fast, and explained."
site_dir: build/manual
# Pages are plain .html files, so the manual also opens from disk.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
watch: [src, README.md, CONTRIBUTING.md, CHANGELOG.md]

nav:
  - Home: README.md
  - Tutorial: tutorial.md
  - Commands:
      - Shared options: command.md
      - score: score.md
      - compare: compare.md
      - explain: explain.md
      - columns and estimates: estimate.md
      - code and questions: coding.md
      - text: text.md
      - compress: compress.md
  - Python:
      - The measures: api.md
      - Training: training.md
      - API reference: reference.md
  - At scale:
      - On a cluster: cluster.md
      - On a GPU: cuda.md
      - Benchmarks: benchmarks.md
  - Background:
      - Calibration: calibration.md
      - Numerics: numerics.md
      - The compressed format: format.md
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
      - Changes: CHANGELOG.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The theme's own fonts would load from the network.
  font: false
  features: [content.code.copy, navigation.sections, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [style.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options:
              # `Returns:` is one paragraph, whose later lines are not indented further.
              returns_multiple_items: false
              returns_named_value: false
            # `blocks` and `prepared` are for the package's own use.
            filters: ["!^_", "!^(blocks|prepared)$"]
            inherited_members: true
            line_length: 90
            members_order: __all__
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true
            summary:
              functions: true
