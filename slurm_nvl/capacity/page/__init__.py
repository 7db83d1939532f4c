"""One self-contained HTML page, and the SVG plots in it."""
