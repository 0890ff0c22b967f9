site_name: dmelm
site_dir: build/site
strict: true
theme:
  name: readthedocs
  # Highlighting would fetch a script from another host.
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            # Some docstrings are put together when their module is imported.
            force_inspection: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
            heading_level: 3
nav:
  - index.md
  - tutorial.md
  - examples.md
  - Guides: [data.md, embedding.md, atlas.md, map.md, prediction.md, tables.md, scores.md, monitoring.md, export.md, workflows.md, clusters.md]
  - Reference: [commands.md, api.md, limits.md, formats.md, method.md]
  - Measurements: [speed.md, scaling.md, benchmarks.md]
  - architecture.md
