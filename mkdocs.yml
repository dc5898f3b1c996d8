site_name: mcae-jax
site_description: Minimum-curvature and incremental autoencoders in functional JAX
# `make docs` copies the pages and what they link to here, in the repository's own layout, so that
# every relative link works in both.
docs_dir: build/manual
site_dir: site
use_directory_urls: false

theme:
  name: material
  font: false  # The theme would load its fonts from the network.
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]

nav:
  - Home: README.md
  - Your own networks:
      - A first model: docs/tutorial.md
      - Few or noisy samples: docs/objective.md
      - Curvature in your own loss: docs/curvature.md
      - Geometry: docs/geometry.md
      - docs/rings.md
      - docs/inae.md
  - Training:
      - docs/training.md
      - docs/scale.md
      - docs/commands.md
      - docs/experiments.md
  - Denoising files:
      - docs/files.md
      - docs/denoising.md
      - docs/recordings.md
      - docs/noise.md
      - docs/trust.md
  - Measurements:
      - docs/measurements/speed.md
      - docs/measurements/quality.md
      - docs/measurements/geometry.md
      - docs/measurements/inae.md
      - docs/measurements/denoiser.md
      - docs/claims.md
  - Reference:
      - docs/api.md
      - docs/glossary.md
      - CHANGELOG.md
      - docs/developing.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 88
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
