# yaml-language-server: $schema=./schedule.schema.json
#
# Try it:    cronlock list -c schedule.example.yaml
#            cronlock run -c schedule.example.yaml
# All keys:  docs/schedule.md

timezone: Europe/Berlin
namespace: example

# Without a backend, locks are files that only this server sees. For several
# servers, give them one store, and let one of them take each due time:
#
# backend: redis://:${REDIS_PASSWORD}@cache.internal:6379/0
# env_file: .env
# defaults:
#   on_one_server: true

jobs:
  - name: heartbeat
    command: echo "heartbeat for $CRONLOCK_SLOT"  # Text goes to /bin/sh.
    every: minute

  - name: sync-orders
    command: [sleep, 1]  # A list is run as it is.
    cron: "*/5 * * * *"
    without_overlapping: true  # Skip this run while an earlier one lives.
    timeout: 20m

  - name: weekly-report
    description: Disk use, before the weekend
    command: df -h .
    every: friday
    at: 17:00
    run_in_background: true  # Its output goes to a log in the state folder.
