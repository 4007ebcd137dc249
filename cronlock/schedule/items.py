"""From a job with `for_each` to one job for each item."""

from cronlock.schedule.document import Misplaced
from cronlock.schedule.for_each import Items
from cronlock.schedule.job import Job
from cronlock.schedule.kinds import LONGEST_NAME
from cronlock.text import quoted


def refuse_long_names(job: Job, items: Items) -> None:
    room = LONGEST_NAME - max(len(job.name), len(job.id)) - len("/")
    longest = max(items, key=len, default="")
    if len(longest) > room:
        problem = f"{quoted(longest)} makes a name or an id of over {LONGEST_NAME} characters"
        raise Misplaced(items.get(longest, 1), f"{problem}. Shorten it")


def make_items(group: Job, items: Items) -> dict[str, Job]:
    """A job for each item. They share every value of `group` but the few that tell them apart."""
    shared = vars(group) | {"group": group.name, "group_id": group.id}
    jobs = {}
    for number, item in enumerate(items):
        # A bare copy, because there may be thousands and the values are checked already.
        job = Job.__new__(Job)
        job.__dict__ = shared.copy()
        job.item = item
        job.name = f"{group.name}/{item}"
        job.id = job.name if group.id == group.name else f"{group.id}/{item}"
        job.position = group.position + number / len(items)
        jobs[item] = job
    return jobs
