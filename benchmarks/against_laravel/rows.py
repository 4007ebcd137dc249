"""The rows of the table in which cronlock is compared with itself."""

from benchmarks.against_laravel.measure import verdict

HEADERS = ["Measure", "Figure", "Against", "Ratio", "Limit", "Verdict"]


def row(title, figures, unit, limit=None, ratio=None):
    """Figures without a unit are counts."""
    ratio = ratio or figures[0] / figures[1]
    spelled = (f"{figure:,.1f} {unit}" if unit else f"{figure:,.0f}" for figure in figures)
    return [title, *spelled, f"{ratio:.2f}", str(limit or ""), verdict(ratio, limit) if limit else ""]


def time_row(title, found, limit=None):
    return row(title, [seconds * 1000 for seconds in found.seconds], "ms", limit, found.ratio)
