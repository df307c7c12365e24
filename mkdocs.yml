site_name: lingo
site_description: An experiment framework for TensorFlow, in the style of Lingvo
site_dir: build/site
use_directory_urls: false  # So that the pages open from the disk, with no server.
exclude_docs: hooks/
hooks: [docs/hooks/manual.py]
extra_css: [manual.css]
extra: {generator: false}

theme:
  name: material
  font: false
  icon: {logo: material/file-tree}
  palette:
    - {media: '(prefers-color-scheme: light)', scheme: default, primary: indigo}
    - {media: '(prefers-color-scheme: dark)', scheme: slate, primary: indigo}
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections, toc.follow]

markdown_extensions:
  - attr_list
  - md_in_html
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight:
      extend_pygments_lang: [{name: console, lang: sh}]
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here: index.md
  - Tutorials:
      - tutorials/translate.md
      - tutorials/chat.md
      - tutorials/own-task.md
  - Guides:
      - tasks.md
      - pretrained.md
      - data.md
      - config.md
      - training.md
      - run-directory.md
      - why.md
      - rewrites.md
      - scaling-out.md
      - using.md
      - export.md
      - layers.md
      - extending.md
      - goldens.md
      - moving-from-lingvo.md
  - Reference:
      - reference/index.md
      - reference/commands.md
      - reference/experiments.md
      - reference/families.md
  - About:
      - recipes.md
      - benchmarks.md
      - upgrading.md
      - architecture.md
