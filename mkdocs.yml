site_name: fedvox
site_dir: build/site
use_directory_urls: false  # The pages then also open from the disk, without a server.
theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]
hooks: [scripts/manual_hook.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_if_no_docstring: true
            show_signature_annotations: true
            separate_signature: true
            heading_level: 3
            docstring_section_style: list
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - tutorial.md
  - How to:
      - how-to/plan.md
      - how-to/budget.md
      - how-to/train.md
      - how-to/long-recordings.md
      - how-to/untranscribed.md
      - how-to/evaluate.md
      - how-to/transcribe.md
      - how-to/export.md
      - how-to/deploy.md
      - how-to/node.md
      - how-to/node-noise.md
      - how-to/cluster.md
      - how-to/paper.md
      - how-to/extend.md
  - Reference:
      - reference/commands.md
      - reference/corpora.md
      - reference/manifests.md
      - reference/training.md
      - reference/models.md
      - reference/privacy.md
      - reference/runs.md
      - reference/settings.md
      - reference/api.md
  - Project:
      - results.md
      - architecture.md
      - CHANGELOG.md
      - CONTRIBUTING.md
