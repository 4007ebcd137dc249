"""The parameters of one run."""

from collections.abc import Mapping

from cronlock.errors import Invalid
from cronlock.schedule.job import Job
from cronlock.schedule.params_key import refuse_too_much
from cronlock.text import listed, quoted, suggestion


def declared_by(job: Job, params: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in params.items() if name in job.params}


def with_defaults(job: Job, params: Mapping[str, str]) -> dict[str, str | None]:
    return {name: params.get(name, param.default) for name, param in job.params.items()}


def checked_params(job: Job, given: Mapping[str, str]) -> dict[str, str]:
    """A value for each that the job declares, from `given` or its default. Raises `Invalid`."""
    for name in given:
        if name not in job.params:
            hint = suggestion(name, job.params) or f" It takes {listed(job.params or ['none'])}"
            raise Invalid(f"{quoted(job.name)} has no parameter {quoted(name)}.{hint}")
    values = {}
    for name, param in job.params.items():
        value = given.get(name, param.default)
        if value is None:
            raise Invalid(f"the parameter {name} has no default. Give it with -p {name}=VALUE")
        values[name] = value
    refuse_too_much(values)
    for name, value in given.items():
        try:
            job.params[name].check(value)
        except Invalid as error:
            raise Invalid(f"the parameter {name}: {error}") from None
    return values
