site_name: kaio
site_description: GPU kernels in plain Python
site_dir: build/site
use_directory_urls: false  # so that the site also opens from disk
exclude_docs: |
  /_site/*
  !/_site/style.css
hooks: [docs/_site/hooks.py]
watch: [kaio, examples, CHANGELOG.md]

theme:
  name: readthedocs
  highlightjs: false  # it loads from the network; Pygments colours the code instead
  navigation_depth: 2
extra_css: [_site/style.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: true}
  - sane_lists
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
            filters: ["!^_"]
            extensions: [docs/_site/members.py]
            show_labels: false
            show_if_no_docstring: true
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_root_members_full_path: true
            show_source: false
            show_attribute_values: false
            separate_signature: true
            line_length: 100
            show_signature_annotations: true
            show_overloads: false

nav:
  - index.md
  - Install:
      - install/index.md
      - install/stability.md
      - changelog.md
  - Tutorials:
      - tutorials/first-kernel.md
      - tutorials/from-triton.md
      - tutorials/custom-op.md
      - tutorials/matmul.md
      - examples/index.md
  - Guides:
      - Porting: guides/porting.md
      - guides/language.md
      - guides/maths.md
      - guides/parallel.md
      - guides/fragments.md
      - guides/tensor-cores.md
      - guides/ops.md
      - guides/attention.md
      - guides/gradients.md
      - guides/runtime.md
      - guides/buffers.md
      - guides/streams.md
      - Modules: guides/modules.md
      - guides/pytorch.md
      - guides/transformers.md
      - guides/jax.md
      - guides/interop.md
      - guides/debugging.md
      - guides/simulator.md
      - guides/testing.md
      - guides/inspecting.md
      - guides/autotune.md
      - guides/command-line.md
      - guides/ir.md
      - guides/benchmarks.md
      - guides/glossary.md
  - Reference:
      - reference/index.md
      - reference/kernels.md
      - reference/language.md
      - reference/maths.md
      - reference/parallel.md
      - reference/fragments.md
      - reference/tensor-cores.md
      - reference/ops.md
      - reference/gradients.md
      - reference/runtime.md
      - reference/tools.md
      - reference/ir.md
      - reference/errors.md
      - reference/coverage.md
  - Internals:
      - internals/development.md
      - internals/walkthrough.md
      - internals/architecture.md
      - internals/verification.md
      - internals/validator.md
