site_name: ivope_jax
theme: readthedocs
nav:
  - Guide:
      - index.md
      - assumptions.md
      - data.md
      - policies.md
      - randomized.md
      - decisions.md
      - continuous.md
      - scale.md
      - core.md
  - Reference:
      - limits.md
      - warnings.md
      - methods.md
      - formats.md
      - worlds.md
      - equations.md
      - architecture.md
      - extending.md
      - api.md
  - Measurements:
      - evidence.md
      - speed.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
