"""Tells people of trouble, once for each incident.

Start at `sender`. It has `incident_rules` copy the troubles in slot records into alert records, and then has
`outbox` word what waits there as a `message` and hand it to the `receivers`.
"""
