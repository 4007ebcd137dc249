"""What people do to a fleet, and what befalls its store. Each function plans its part of one seed."""

import math
from functools import partial

from cronlock.text import iso
from tests.model import programs
from tests.model.fleet import Pause, Request
from tests.model.jobs import DAY, HOUR, LEASE, MINUTE, NOON, group_of


def _some_time(fleet, after=None):
    """In the troubled time, and often just when the ticks are at work."""
    instant = fleet.random.uniform(after or fleet.trouble_begins, max(after or 0, fleet.trouble_ends))
    in_a_tick = math.ceil(instant / MINUTE) * MINUTE + fleet.random.uniform(0, 0.1)
    return in_a_tick if fleet.random.random() < 0.25 else instant


def outage(fleet):
    """No server ticks for a while."""
    since = fleet.random.uniform(NOON - 20, fleet.trouble_ends - MINUTE)
    until = min(fleet.trouble_ends, since + fleet.random.choice([1, 2, 3, 5]) * MINUTE)

    def begin():
        fleet.tell("no server ticks for a while")
        for server in fleet.servers:
            server.down_until = until
            if server.worker and not server.worker.has_ended:
                server.worker.stop()

    fleet.simulation.at(since, begin)


def backend_is_down(fleet):
    since = fleet.random.uniform(NOON - 5, fleet.trouble_ends - MINUTE)
    until = min(fleet.trouble_ends, since + fleet.random.uniform(20, 200))

    def begin():
        fleet.tell("the backend is down for a while")
        for server in fleet.servers:
            server.cut_off_until = until

    fleet.simulation.at(since, begin)


def pause(fleet):
    """Of a job, of the fleet or of a server. It ends by `resume`, or by itself."""
    random, since = fleet.random, _some_time(fleet)
    until = since + random.choice([20, 70, 150, 200])
    names = [(job.name, None) for job in fleet.laptop.file.written]
    servers = [(None, each.name) for each in fleet.servers if not each.is_container]
    job, server = random.choice([random.choice(names), (None, None), random.choice(servers or names)])
    if any(each[:2] == (job, server) for each in fleet.pauses):
        return
    target = [job] if job else ["--server", server] if server else []
    ends_by_itself = random.random() < 0.5

    def begin():
        if job and not any(group_of(name) == job for name in fleet.laptop.file.jobs):
            fleet.pauses.remove(Pause(job, server, since, until))
            return
        fleet.type(fleet.laptop, "pause", *target, *["--for", f"{until - since:.0f}s"] * ends_by_itself)
        if not ends_by_itself:
            fleet.simulation.at(until, partial(fleet.type, fleet.laptop, "resume", *target))

    fleet.pauses.append(Pause(job, server, since, until))
    fleet.simulation.at(since, begin)


def deploy(fleet, file, instant):
    """Each server gets the file at once, or a minute or two later. Returns when the last one has it."""
    spread = fleet.random.choice([0, 0, 70, 150])
    times = [instant + fleet.random.uniform(0, spread) for _ in fleet.servers]

    def give(server):
        fleet.tell(
            f"{server.name} gets {file.text().partition('jobs')[2] if server is fleet.laptop else 'the file'}"
        )
        server.deploy(file)

    for server, at in zip([fleet.laptop, *fleet.servers], [instant, *times], strict=True):
        fleet.simulation.at(at, partial(give, server))
    return max(times)


def _a_job_by_itself(fleet):
    file = fleet.laptop.file
    return fleet.random.choice([job for job in file.written if not file.needed_by(job.name)])


def new_timing(fleet):
    file, job = fleet.laptop.file, _a_job_by_itself(fleet)
    period, offset = fleet.random.choice([(1, 0), (2, 0), (2, 1), (3, 0), (5, 1), (60, 2)])
    done = deploy(fleet, file.changed(job.name, period=period, offset=offset), _some_time(fleet))
    if fleet.random.random() < 0.3 and done < fleet.trouble_ends:
        deploy(fleet, file, _some_time(fleet, done + 1))


def edit_during_an_outage(fleet):
    def stop_ticking():
        for server in fleet.servers:
            server.down_until = NOON + 3 * MINUTE
            if server.worker:
                server.worker.stop()

    file = fleet.laptop.file
    fleet.simulation.at(NOON - 5, stop_ticking)
    deploy(fleet, file.changed(file.written[0].name, offset=30), NOON + 90)


def new_window(fleet):
    job = _a_job_by_itself(fleet)
    within = fleet.random.choice([150, HOUR] if job.all_slots else [0, 150, HOUR]) * job.on_one_server
    deploy(fleet, fleet.laptop.file.changed(job.name, within=within), _some_time(fleet))


def a_job_leaves(fleet):
    """It is removed or disabled, and mostly returns."""
    file, job = fleet.laptop.file, _a_job_by_itself(fleet)
    may_go = len(file.written) > 1 and not job.needs and fleet.random.random() < 0.7
    done = deploy(
        fleet, file.without(job.name) if may_go else file.changed(job.name, enabled=False), _some_time(fleet)
    )
    if fleet.random.random() < 0.7:
        deploy(fleet, file, done + fleet.random.uniform(1, 200))


def backfill(name, first, last, instant, server, must_finish=False):
    def plan(fleet):
        words = ["backfill", name, "--from", iso(first), "--to", iso(last)]
        at = fleet.calm_ends + instant if instant < 0 else NOON + instant
        fleet.soon_after(at, partial(fleet.type, fleet.servers[server], *words))
        fleet.backfills += [(name, slot) for slot in fleet.job(name).slots(first, last) if must_finish]

    return plan


def start(fleet):
    """Now or later. With a key, the command is given once more, in case the first one was cut short."""
    random, typed_at = fleet.random, _some_time(fleet)
    name, slot = random.choice(list(fleet.laptop.file.jobs)), int(typed_at) + random.choice([0, 0, 70])
    if slot % MINUTE and all(each.slot != slot for each in fleet.requests):
        key = ["--key", f"order-{slot}"] * (random.random() < 0.5)
        request = _ask(fleet, "start", name, slot, typed_at, *key)
        if key:
            fleet.simulation.at(
                typed_at + random.choice([0.01, 20, 100]), partial(_send, fleet, request, *key)
            )


def retry(fleet):
    fleet.simulation.at(_some_time(fleet, NOON + 10), partial(retry_now, fleet))


def retry_now(fleet, only=None):
    """Of a slot that has no success, and maybe by two people at once."""
    now = fleet.simulation.now
    jobs = [job for job in fleet.desk.file.jobs.values() if job.on_one_server and only in (None, job.name)]
    done = {(each.job, each.slot) for each in fleet.commands if each.has_succeeded}
    slots = [(job.name, slot) for job in jobs for slot in job.slots(NOON, now)]
    if left := [each for each in slots if each not in done]:
        name, slot = fleet.random.choice(left)
        for _ in range(fleet.random.choice([1, 1, 1, 2])):
            _ask(fleet, "retry", name, slot, now)


def _ask(fleet, command, name, slot, typed_at, *options):
    def withdraw():
        # faults.md, "The backend forgets": requests are gone.
        if request.id and not any(typed_at < lost for lost in fleet.data_lost_at):
            request.withdrawals.append(fleet.start(fleet.laptop, programs.withdraw, request.id))
            fleet.tell(f"withdraws {request.id}")

    request = Request(command, name, slot, typed_at, fleet.random.choice([DAY, DAY, 100]), [], [])
    fleet.requests.append(request)
    fleet.simulation.at(typed_at, partial(_send, fleet, request, *options))
    if fleet.random.random() < 0.15:
        fleet.simulation.at(_some_time(fleet, typed_at + 1), withdraw)
    return request


def _send(fleet, request, *options):
    if request.senders and any(request.typed_at < lost for lost in fleet.data_lost_at):
        return  # faults.md, "The backend forgets": so is a request's key, and this would ask for another run.
    words = [request.command, request.job, "--at", iso(request.slot), "--within", f"{request.within}s"]
    request.senders.append(fleet.type(fleet.desk, *words, *options, "--json"))


def new_items(fleet):
    items = fleet.random.choice([("acme",), ("acme", "globex", "initech"), ("globex", "initech")])
    deploy(fleet, fleet.laptop.file.changed("bill", items=items), _some_time(fleet))


def lose_data(fleet, entries, copied_at=0, can_tell=False):
    fleet.tell("THE STORE LOSES DATA")
    fleet.keys.entries = dict(entries)
    fleet.keys.identity += can_tell
    fleet.data_lost_at[fleet.simulation.now] = copied_at


def store_forgets(fleet, instant=None):
    instant = instant or fleet.trouble_ends - fleet.random.uniform(0, 100)
    fleet.simulation.at(instant, partial(lose_data, fleet, {}))


def store_goes_back(fleet):
    """To a copy that every server has seen beyond. New containers have to ask the store."""
    snapshot, can_tell = {}, any(server.is_container for server in fleet.servers)
    copied_at = NOON + fleet.random.uniform(-LEASE, 1)
    fleet.simulation.at(copied_at, lambda: snapshot.update(fleet.keys.entries))
    instant = fleet.trouble_ends - fleet.random.choice([30, 58.9, 58.95])
    fleet.simulation.at(instant, partial(lose_data, fleet, snapshot, copied_at, can_tell))


def only_claims_for_a_while(fleet):
    def stop_the_others():
        for server in fleet.servers:
            server.down_until = fleet.trouble_ends * (server.kind != "claims only")

    fleet.simulation.at(NOON - 2 * MINUTE, stop_the_others)
