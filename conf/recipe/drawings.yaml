# Recombination, then any turn of the page.
name: chain
steps:
  - name: graft
  - name: rotate
    degrees: 180
