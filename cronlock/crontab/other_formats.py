"""Files of other schedulers that people hand to `import`. Each is named, with the page that translates it."""

import re

from cronlock.errors import Invalid

_OTHERS = "Translate it with the table in docs/reference/other-schedulers.md"
_LARAVEL = "For Laravel, run `cronlock import --laravel DIR`. See docs/reference/laravel.md"
# Each pattern is for the start of a line. It fits no line with a job, a variable or a comment.
_FORMATS = [
    (r"""(- +|\{.*?)?["']?kind["']?: *["']?CronJob\b""", "a Kubernetes CronJob", _OTHERS),
    (r"(NAMESPACE +)?NAME +SCHEDULE +", "a list of Kubernetes CronJobs", _OTHERS),
    (r"\[Timer\]", "a systemd timer", _OTHERS),
    (r"NEXT +LEFT +LAST +", "a list of systemd timers", _OTHERS),
    (r"\[(Unit|Service)\]", "a systemd unit", _OTHERS),
    (r"(from|import) celery\b|[\w.]*(?i:beat_schedule) *= *\{", "a schedule for Celery beat", _OTHERS),
    (r"<\?php|Schedule::\w+\(|\$schedule->", "PHP", _LARAVEL),
    (
        r"[^#\n]*\.\.\.? Next Due: |\| *Command *\| *Interval *\||\[\{\"expression\":",
        "the output of Laravel's schedule:list, which lacks the locks and filters",
        _LARAVEL,
    ),
]


def refuse_other_formats(text: str) -> None:
    for pattern, what, advice in _FORMATS:
        if re.search(rf"^[ \t]*+(?:{pattern})", text, re.MULTILINE):
            raise Invalid(f"this is not a crontab, but {what}. {advice}")
