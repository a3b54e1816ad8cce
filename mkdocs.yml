site_name: ivope_jax
theme: readthedocs
nav:
  - Start here: index.md
  - Assumptions: assumptions.md
  - Randomised panels: randomized.md
  - Preparing data: data.md
  - Weights and clusters: weights.md
  - Inference: inference.md
  - Diagnostics: diagnostics.md
  - Robust sets: robust.md
  - Estimators: estimators.md
  - Formulas: continuous.md
  - Fixed effects and examiners: fixed_effects.md
  - Continuous states: learned_features.md
  - Learning policies: learning.md
  - Worlds and data sets: worlds.md
  - The JAX core: core.md
  - Scale: scale.md
  - Cell tables: cells.md
  - Speed: speed.md
  - From the paper to the code: equations.md
  - Architecture: architecture.md
  - API reference: api.md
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
