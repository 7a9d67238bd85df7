site_name: imfsynth
theme: {name: readthedocs, highlightjs: false}
use_directory_urls: false
strict: true
exclude_docs: "*.py\n__pycache__/"
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
nav:
  - index.md
  - tutorial.md
  - Your recordings: [cohorts.md, readers.md, layouts.md, preparation.md, splits.md, presets.md]
  - Samples and models: [recipes.md, generator.md, report.md, decomposition.md, training.md, predictions.md, regression.md, comparing.md, python.md]
  - Projects and teams: [projects.md, versions.md, sweeps.md, borrowing.md, adapting.md, sharing.md, privacy.md]
  - Evidence: [accuracy.md, speed.md, methods.md, intervals.md]
  - Reference: [glossary.md, reference/commands.md, reference/keys.md, reference/python.md, formats.md]
  - contributing.md
