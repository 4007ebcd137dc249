"""The rows of the table in which cronlock is compared with itself."""

from benchmarks.against_laravel.measure import verdict

HEADERS = ["Measure", "Figure", "Against", "Ratio", "Must", "Aim", "Verdict", "Peak MiB"]


def row(title, figures, unit, must=None, aim=None, peaks=(), ratio=None):
    """Two figures, and limits for their ratio."""
    ratio = ratio or figures[0] / figures[1]
    spelled = (_spelled(figure, unit) for figure in figures)
    return [title, *spelled, f"{ratio:.2f}", *_judged(ratio, must, aim, peaks)]


def time_row(title, found, must=None, aim=None):
    return row(title, [each * 1000 for each in found.seconds], "ms", must, aim, found.peak_mib, found.ratio)


def figure_row(title, figure, unit, must=None, aim=None, peaks=()):
    """One figure, and limits for itself."""
    return [title, _spelled(figure, unit), "", "", *_judged(figure, must, aim, peaks)]


def _spelled(figure, unit):
    """Figures without a unit are counts."""
    return f"{figure:,.{1 + (figure < 10)}f} {unit}" if unit else f"{figure:,.0f}"


def _judged(figure, must, aim, peaks):
    limits = ("" if limit is None else str(limit) for limit in (must, aim))
    return [*limits, verdict(figure, must, aim), " and ".join(f"{peak:.1f}" for peak in peaks)]
