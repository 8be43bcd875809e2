"""Line charts as inline SVG. Names of lines go in an HTML legend, so no user's text reaches matplotlib."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a51a3", "#8c510a")
GREY = "#c3c9d1"

# A style sheet would apply to the whole page, and ids of groups would repeat from chart to chart.
_NOT_INLINE = re.compile(r'<style.*?</style>|(?<=<g) id="[^"]*"|font-family: [^;"]*;? ?')
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fedvox",  # Ids would otherwise be random.
    "text.usetex": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#9aa3af",
    "axes.labelcolor": "#4b5563",
    "xtick.color": "#4b5563",
    "ytick.color": "#4b5563",
    "ytick.left": False,
    "grid.color": "#e5e8ec",
}


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    points: Mapping[int, float]
    ranges: Mapping[int, Sequence[float]] = field(default_factory=dict)  # low and high, at some of the points


@dataclass(frozen=True)
class Chart:
    title: str
    across: str  # the x axis's label
    lines: Sequence[Line]
    note: str = ""
    steps: Sequence[str] = ()  # labels for x = 0, 1, ...; without them x is a round

    def svg(self) -> str:
        import matplotlib  # Not at the top, because it would delay every run's first round by half a second.
        from matplotlib.backends.backend_svg import FigureCanvasSVG

        text = io.StringIO()
        with matplotlib.rc_context(_STYLE):
            metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            FigureCanvasSVG(self._figure()).print_svg(text, metadata=metadata)
        # Inside HTML an SVG needs no prolog or namespaces, and takes its size and font from the page.
        found = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', text.getvalue(), re.DOTALL)
        assert found
        return f'<svg {found[1]} role="img">' + _NOT_INLINE.sub("", found[2])

    def _figure(self) -> "Figure":
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator, StrMethodFormatter

        figure = Figure(figsize=(5.2, 2.9))
        axes = figure.add_axes((0.115, 0.16, 0.85, 0.81))
        for line in reversed(self.lines):  # The first is drawn on top.
            marker = "o" if self.steps or len(line.points) <= 16 else ""
            axes.plot(list(line.points), list(line.points.values()), color=line.colour, marker=marker, ms=4)
            for at, ends in line.ranges.items():
                axes.plot([at, at], ends, color=line.colour, alpha=0.3, lw=5, solid_capstyle="butt")
        if self.steps:
            every = -(-len(self.steps) // 8)  # Eight labels fit.
            axes.set_xticks(range(0, len(self.steps), every), self.steps[::every])
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
            axes.set_ylim(bottom=0, top=1.06 * axes.dataLim.y1 if axes.dataLim.y1 > 0 else 1)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:.4g}"))
        axes.set_xlabel(self.across)
        axes.grid(axis="y")
        return figure
