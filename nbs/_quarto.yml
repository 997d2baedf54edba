project:
  type: website
  output-dir: _docs

filters:
  - site.lua

format:
  html:
    theme: cosmo
    css: site.css
    grid: {body-width: 1000px}
    toc: true
    keep-md: true
  commonmark: default

website:
  title: blinding
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - index.ipynb
      - section: Tutorial
        contents:
          - guides/tutorial.ipynb
      - section: How-to
        contents:
          - guides/inputs.ipynb
          - guides/prediction.ipynb
          - guides/experiments.ipynb
          - guides/dialect.ipynb
          - guides/distinction.ipynb
          - guides/concealment.ipynb
          - guides/scaling.ipynb
          - guides/extending.ipynb
      - section: Reference
        contents:
          - reference/api.ipynb
          - reference/commands.ipynb
          - reference/settings.ipynb
          - guides/formats.ipynb
          - guides/method.ipynb
          - datasets/catalogue.ipynb
      - section: Results
        contents:
          - results/planted.ipynb
          - results/awareness.ipynb
          - results/dialect.ipynb
          - results/concealment.ipynb
          - results/speed.ipynb
      - section: Internals
        contents:
          - guides/contributing.ipynb
          - section: Runs
            contents: runs/*.ipynb
          - section: Datasets
            contents: datasets/*.ipynb
          - section: Models
            contents: models/*.ipynb
          - section: Training
            contents: training/*.ipynb
          - section: Recipes
            contents: training/recipes/*.ipynb
          - section: Monitors
            contents: monitors/*.ipynb
          - section: Steering
            contents: steering/*.ipynb
          - section: Judges
            contents: judges/*.ipynb
          - section: Concealment
            contents: concealment/*.ipynb
          - section: Experiments
            contents: experiments/*.ipynb
          - section: Reporting
            contents: reporting/*.ipynb
          - section: Top-level modules
            contents:
              - cli.ipynb
              - package.ipynb
              - launch.ipynb
              - config.ipynb
              - registry.ipynb
              - errors.ipynb
              - storage.ipynb
              - cache.ipynb
              - integrity.ipynb
              - provenance.ipynb
              - distributed.ipynb
              - examples.ipynb
