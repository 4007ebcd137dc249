"""Which troubles of the fleet a tick has to tell of."""

from cronlock.records.open_troubles import IncidentId, OpenTroubles
from cronlock.troubles.listed import ListedTrouble
from cronlock.troubles.of_fleet import FleetFacts, fleet_troubles


def troubles_to_tell(facts: FleetFacts, open_troubles: OpenTroubles) -> dict[str, ListedTrouble | None]:
    """By incident: those that are new or due for a reminder, and None for each that has ended."""
    present = {
        str(IncidentId(each.trouble.event, each.subject)): each.trouble for each in fleet_troubles(facts)
    }
    to_tell: dict[str, ListedTrouble | None] = dict.fromkeys(sorted(open_troubles.keys() - present.keys()))
    for incident, trouble in present.items():
        if open_troubles.get(incident, 0) <= facts.now:
            to_tell[incident] = trouble
    return to_tell
