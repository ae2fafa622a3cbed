"""A profile as a file for a spreadsheet, for Perfetto or for a browser."""

from tercel.tools.export.page import as_html
from tercel.tools.export.sheet import as_csv
from tercel.tools.export.trace import as_trace

__all__ = ["as_csv", "as_html", "as_trace"]
