site_name: nlmeis
theme: readthedocs
exclude_docs: images/draw.py
validation:
  omitted_files: warn
  anchors: warn
nav:
  - First fit: index.md
  - Bring a NONMEM run:
      - Control streams: nonmem.md
      - Translating by hand: translation.md
  - Build a model:
      - Data: data.md
      - Noncompartmental analysis: nca.md
      - Models: models.md
      - Memory and dropout: memory.md
      - Sites and studies: levels.md
      - Fitting: fitting.md
      - Priors and posteriors: priors.md
      - Covariates and searches: building.md
  - Check it:
      - Reading a fit: diagnostics.md
      - Intervals and tests: uncertainty.md
  - Report it:
      - Tables and pictures: reporting.md
      - Stored fits: storage.md
  - Use it:
      - Exposures and doses: using.md
      - Planning a study: design.md
  - Reference:
      - API: api.md
      - Command line: command-line.md
      - Clusters: cluster.md
      - Sampling toolbox: sampling.md
  - The method: method.md
  - Evidence:
      - Speed: speed.md
      - Calibration: calibration.md
      - Agreement with NONMEM: agreement.md
  - Development:
      - Contributing: contributing.md
      - Architecture: architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            merge_init_into_class: true
            show_bases: false
            inherited_members: true
            members_order: source
            docstring_style: numpy
