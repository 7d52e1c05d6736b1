"""Sphinx configuration for `make docs`."""

from alansim.version import __version__

project = "alansim"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]

# Generate GitHub's anchors, so that a link works both in the repository and in the site.
myst_heading_anchors = 3
# Docstrings and command help mark code with single backticks.
default_role = "literal"
smartquotes = False

autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_preserve_defaults = True
napoleon_use_ivar = True

html_theme = "furo"
html_title = f"alansim {release}"
html_show_copyright = False
html_show_sourcelink = False
