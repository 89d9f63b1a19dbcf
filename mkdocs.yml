# The manual as a searchable site. deploy/build-site.sh builds it.
site_name: Muster
site_dir: build/site
use_directory_urls: false

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]

hooks: [deploy/site/pages.py]
extra_css: [style.css]

plugins:
  # Splitting at underscores lets a search for allreduce find muster_allreduce.
  - search: {separator: '[\s\-_,:()]+'}
  - mkdocstrings:
      handlers:
        python:
          paths: [client/python/src]
          options:
            allow_inspection: false
            extensions: [deploy/site/python_reference.py]
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            filters: ["!^_"]

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.superfences:
      # The browser fetches Mermaid from the internet. Offline, a diagram shows as its source.
      custom_fences:
        - {name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format ""}

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# Examples' sources and the headers, which the hook adds and other pages link to.
not_in_nav: |
  /source/

nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
      - glossary.md
  - Guides:
      - Training:
          - torchrun.md
          - elastic.md
          - running.md
          - failure.md
      - Writing programs:
          - python.md
          - collectives.md
          - gpu.md
          - nccl.md
          - services.md
      - Servers:
          - parameters.md
          - python-parameters.md
          - federated.md
          - federated-clients.md
          - secure-aggregation.md
      - Operating:
          - deploy.md
          - kubernetes.md
          - packaging.md
          - networks.md
          - certificates.md
          - monitoring.md
          - curl.md
  - Reference:
      - The launcher: launcher.md
      - settings.md
      - pytorch.md
      - c-api.md
      - python-api.md
      - rpc.md
      - security.md
      - formats.md
      - limits.md
      - performance.md
  - Project:
      - Overview: project/overview.md
      - architecture.md
      - project/contributing.md
      - project/changes.md
