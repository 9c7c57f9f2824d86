# `make docs` builds this. docs/hooks.py adds the pages that are not files under docs/.
site_name: gpflow_nnfeatures
site_description: Neurons, quadrature features and spherical harmonics as inducing variables for GPflow
use_directory_urls: false # So that site/index.html opens without a server.
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
extra_css: [style.css]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, gpflow_nnfeatures, notebooks]

nav:
  - Start here:
      - Home: index.md
      - choosing.md
      - Quick start (notebook): notebooks/quick_start.md
  - I have a GPflow model:
      - fit.md
      - neurons.md
      - neuron_kernel.md
      - deep.md
      - quadrature.md
      - quadrature_kernel.md
      - gpflow.md
      - draws.md
      - Quadrature (notebook): notebooks/quadrature.md
  - I have a table:
      - tables.md
      - Flights (notebook): notebooks/tables.md
  - I have a trained network:
      - networks.md
      - Error bars (notebook): notebooks/error_bars.md
  - I have too many rows:
      - Large data: streaming.md
      - A million rows (notebook): notebooks/large_data.md
  - Understanding:
      - theory.md
      - The Nyström residual (notebook): notebooks/paper_figure.md
      - sharp_bits.md
      - extending.md
  - Reference:
      - Every public name: api.md
      - reference/training.md
      - reference/inducing-variables.md
      - reference/kernels.md
      - reference/activations.md
      - reference/estimators.md
      - reference/networks.md
      - reference/large-data.md
      - reference/quadrature-rules.md
      - reference/diagnostics-and-plots.md
      - reference/models-and-registrations.md
      - statistics_format.md
  - Benchmarks:
      - Hardware and data: benchmarks/README.md
      - Training: benchmarks/fit.md
      - Features: benchmarks/features.md
      - Deep neurons: benchmarks/deep.md
      - Raw tables: benchmarks/tables.md
      - Networks: benchmarks/networks.md
      - Predictions: benchmarks/predictions.md
      - Large data: benchmarks/streaming.md
      - Quadrature: benchmarks/quadrature.md
  - Project:
      - changelog.md
      - contributing.md
      - license.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The site fetches nothing from another host.
  features: [content.code.copy, navigation.footer, navigation.top, search.highlight, toc.follow]

markdown_extensions:
  - admonition
  - pymdownx.arithmatex:
      generic: true
      inline_syntax: [dollar]
      block_syntax: [dollar]
      tex_inline_wrap: ["", ""]
      tex_block_wrap: ["", ""]
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: sphinx
            docstring_section_style: list
            extensions: [docs/hooks.py]
            group_by_category: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_labels: false
            show_symbol_type_heading: true
