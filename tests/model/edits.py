"""Edits while requests wait, servers that keep different files, and `hosts`: the events, and what holds."""

from functools import partial

from tests.model import events
from tests.model.jobs import DAY, MINUTE, NOON
from tests.model.truth import require


def with_hosts(fleet, file):
    """The first server, which is the one that stays to the end, may always run the job."""
    return file.changed(file.written[-1].name, hosts=fleet.random.choice([("a*",), ("a*", "b*")]))


def retry_and_new_timing(fleet):
    """The timing changes between a request and the next tick, or a little before or after."""
    random, file = fleet.random, fleet.laptop.file
    job = random.choice([job for job in file.written if not file.needed_by(job.name)])
    period, offset = random.choice([(1, 0), (2, 1), (5, 1), (60, 2)])
    asked_at = random.uniform(NOON + MINUTE + 10, fleet.trouble_ends)
    if job.on_one_server:
        fleet.simulation.at(asked_at, partial(events.retry_now, fleet, job.name))
    edited = file.changed(job.name, period=period, offset=offset)
    events.deploy(fleet, edited, asked_at + random.choice([-30, 0.5, 0.5, 5]))


def one_server_keeps_another_file(change):
    """The last server has it from the start or gets it later, and the others never do."""

    def plan(fleet):
        server, file = fleet.servers[-1], change(fleet, fleet.laptop.file)

        def give():
            fleet.tell(f"{server.name} gets {file.text().partition('jobs')[2]}")
            server.deploy(file)

        early = fleet.first_tick - 90
        fleet.simulation.at(
            fleet.random.choice([early, fleet.random.uniform(NOON, fleet.trouble_ends)]), give
        )

    return plan


def without_the_job(fleet, file):
    job = file.written[-1]
    return file.changed(job.name, items=job.items[:1]) if job.items else file.without(job.name)


def with_another_timing(fleet, file):
    period, offset = fleet.random.choice([(1, 0), (2, 1), (3, 0), (5, 1)])
    return file.changed(file.written[-1].name, period=period, offset=offset)


def only_the_last_server_ticks_for_a_while(fleet):
    since = fleet.random.uniform(NOON - 20, fleet.trouble_ends - MINUTE)

    def begin():
        fleet.tell("only the last server ticks for a while")
        for server in fleet.servers[:-1]:
            server.down_until = min(fleet.trouble_ends, since + fleet.random.choice([1, 2, 3]) * MINUTE)
            if server.worker and not server.worker.has_ended:
                server.worker.stop()

    fleet.simulation.at(since, begin)


def owing_every_slot(fleet, file):
    """In half of the seeds, so is the last job. It then has items in half of those."""
    job = file.written[-1]
    if fleet.random.random() < 0.5:
        return file
    items = fleet.random.choice([(), ("acme", "globex")])
    return file.changed(job.name, within=DAY, all_slots=True, on_one_server=True, overlap=None, items=items)


def check_exact_slots(truth, views):
    fleet = truth.fleet
    retried = {(each.job, each.slot) for each in fleet.requests if each.command == "retry"}
    for command in fleet.commands:
        job = fleet.job(command.job)
        require(job.is_for(command.process.disk.name), "only on its hosts", job.name, command.slot)
        if command.trigger == "retry" and not job.needs:
            require((job.name, command.slot) in retried, "only the slots asked for", job.name, command.slot)
    for (name, slot), found in views.why.items():
        if found.status in ("succeeded", "failed"):
            require(truth.commands(name, slot), "every view is true", name, slot, f"why says {found.words}")
