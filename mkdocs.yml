site_name: ivope_jax
theme: readthedocs
nav:
  - Guide:
      - index.md
      - assumptions.md
      - logs.md
      - policies.md
      - randomized.md
      - continuous.md
      - fixed_effects.md
      - learning.md
      - scale.md
      - core.md
  - Reference:
      - data.md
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
