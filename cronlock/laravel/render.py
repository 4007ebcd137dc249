"""An application's jobs, written as a schedule."""

import os
import textwrap
from collections.abc import Mapping

from cronlock.crontab.jobs import Keys
from cronlock.crontab.render import dump, jobs_section, settings_section
from cronlock.laravel.convert import Conversion
from cronlock.laravel.jobs import env_file


def render(conversion: Conversion, settings: Mapping[str, str], locks: Mapping[str, bool]) -> str:
    application = conversion.application
    top = {"timezone": application.zone}
    if _needs_env_file(conversion.jobs, settings) and os.path.isfile(env_file(application)):
        top["secrets_file"] = env_file(application)
    jobs = conversion.jobs
    if locks["on_one_server"]:
        jobs = [_for_one_server(job) for job in jobs]
    sections = [
        settings_section({**top, **settings}),
        _defaults(application.folder, locks),
        jobs_section(jobs),
    ]
    return "\n".join(sections)


def _needs_env_file(jobs: list[Keys], settings: Mapping[str, str]) -> bool:
    """For a ${VAR}, or for CRONLOCK_ENV."""
    urls = [settings.get("backend", "")]
    urls += [url for job in jobs for url in job.get("ping", {}).values()]
    return any("${" in url for url in urls) or any("environments" in job for job in jobs)


def _for_one_server(job: Keys) -> Keys:
    """A job that moves from server to server must not overlap on any of them."""
    return {key: value for key, value in job.items() if key not in ("on_one_server", "overlap_scope")}


def _defaults(folder: str, locks: Mapping[str, bool]) -> str:
    keys: Keys = {name: True for name, is_wanted in locks.items() if is_wanted}
    if os.path.normpath(folder) != os.curdir:
        keys["cwd"] = os.path.normpath(folder)
    parts = [dump(keys)] if keys else []
    parts += ["# Laravel discards what a job prints.\n", dump({"output": os.devnull})]
    return "defaults:\n" + textwrap.indent("".join(parts), "  ")
