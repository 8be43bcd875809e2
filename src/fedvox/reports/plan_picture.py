"""A plan as a picture: cohort against the users needed."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator

from fedvox.privacy.accounting.epsilon import rounded_up
from fedvox.reports.plan_table import Plan


def draw(result: Plan, out: Path) -> None:
    figure = Figure(figsize=(8.5, 5.2), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", yscale="log", xlabel="Cohort", ylabel="Users needed")
    ticks = sorted({result.trained.cohort, *(row.cohort for row in result.rows)})
    axes.set_xlim(ticks[0] / 1.5, ticks[-1] * 1.5)
    axes.set_title(result.heading(), loc="left", fontsize=10)
    rdp = [(row.cohort, row.rdp_population) for row in result.rows if row.rdp_population]
    pld = [(row.cohort, row.pld_population) for row in result.rows if row.pld_population]
    for label, points, style, colour in (("RDP", rdp, "s--", "#D55E00"), ("PLD", pld, "o-", "#0072B2")):
        if points and (label == "RDP" or result.trained.sampling == "poisson"):
            axes.plot(*zip(*points, strict=True), style, color=colour, label=f"Extrapolated, {label}")
    run = result.trained
    trained = f"Trained, epsilon {rounded_up(run.epsilon, 4)}"
    axes.plot(run.cohort, run.population, "k*", markersize=12, label=trained)
    if lost := [row.cohort for row in result.rows if row.pld_population is None]:
        along_top = axes.get_xaxis_transform()
        axes.plot(lost, [0.97] * len(lost), "x", color="0.3", transform=along_top, label="Target unreachable")
    axes.margins(y=0.12)
    bottom, top = axes.get_ylim()
    if 1 / result.delta < top:
        axes.axhspan(
            max(bottom, 1 / result.delta), top, color="0.92", label="Delta is not below 1/population"
        )
        axes.set_ylim(bottom, top)
    axes.set_xticks(ticks)
    axes.xaxis.set_minor_locator(NullLocator())
    counts = FuncFormatter(lambda value, _: f"{value:,.0f}")
    axes.xaxis.set_major_formatter(counts)
    axes.yaxis.set_major_formatter(counts)
    axes.yaxis.set_minor_formatter(counts if top / bottom < 30 else NullFormatter())
    axes.tick_params(which="both", labelsize=8)
    axes.tick_params(axis="x", labelrotation=30)
    axes.set_axisbelow(True)
    axes.grid(color="0.85", linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    figure.savefig(out, format=out.suffix[1:].lower(), dpi=150)
