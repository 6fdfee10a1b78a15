"""Sphinx settings. The build runs the notebooks, and needs no network."""

import logging
from importlib.metadata import metadata
from textwrap import indent

# The plots' examples run in this process, whose root logger prints progress messages.
logging.getLogger("sc_coexpr").setLevel("WARNING")

package = metadata("sc-coexpr")
project, release, author = "sc_coexpr", package["Version"], package["Author"]
copyright = f"2027, {author}"

extensions = [
    "matplotlib.sphinxext.plot_directive",
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
    "sphinx_copybutton",
]
exclude_patterns = ["_build", "**/.ipynb_checkpoints"]
html_theme, html_title = "furo", f"{project} {release}"
html_static_path, html_css_files = ["_static"], ["tables.css"]

nitpicky = True
default_role = "literal"
autodoc_typehints = "none"
napoleon_use_rtype = False
napoleon_custom_sections = [("Returns", "notes_style")]
copybutton_exclude = ".linenos, .gp, .go"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 2
nb_execution_mode = "force"
nb_execution_raise_on_error = True
nb_execution_timeout = 300
nb_output_stderr = "remove"  # progress bars, which appear whenever a kernel has to be compiled

plot_formats = [("png", 90)]
plot_html_show_formats = plot_html_show_source_link = False


def draw_example(app, what, name, function, options, lines):
    """Follow a plot's example with the figure that it draws."""
    if name.startswith("sc_coexpr.pl."):
        example = function.__doc__.split("Examples\n")[1].split("\n", 1)[1]
        lines += ["", ".. plot::", "", *indent(example, "    ").splitlines()]


def setup(app):
    """Register the hook."""
    app.connect("autodoc-process-docstring", draw_example)
