"""Plots and HTML reports. Calling this package calls `fedvox.report.pages.report`."""

from fedvox.plugins import make_callable

make_callable(__name__, "fedvox.report.pages:report")
