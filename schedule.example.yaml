# yaml-language-server: $schema=./schedule.schema.json
#
# Try it:    cronlock list -c schedule.example.yaml
#            cronlock run -c schedule.example.yaml
# All keys:  docs/reference/keys.md

timezone: Europe/Berlin
namespace: example

# Without a backend, or with `backend: local`, locks are files that only this
# server sees. `on_one_server` needs a backend to be named. For several
# servers, give them one store, and let one of them take each due time:
#
# backend: redis://:${REDIS_PASSWORD}@cache.internal:6379/0
# secrets_file: secrets.env  # Fills ${...} here. No job gets its values.
# defaults:
#   on_one_server: true
#
# alerts:
#   - webhook: ${CHAT_WEBHOOK}  # Be told when a job fails, dies or is missed.

include: [schedule.d/*.yaml]  # More files with jobs. There need not be any.

jobs:
  - name: heartbeat
    command: echo "heartbeat for $CRONLOCK_SLOT"  # Text goes to /bin/sh.
    every: minute

  - name: sync-orders
    command: [sleep, 1]  # A list is run as it is.
    cron: ["*/5 8-18 * * *", "0 * * * *"]  # One expression, or a list.
    without_overlapping: true  # Skip this run while an earlier one lives.
    timeout: 20m

  - name: weekly-report
    description: Disk use, before the weekend
    command: df -h .
    every: friday
    at: 17:00
    skip_dates: [december 24..january 1]  # No report on these dates.
    run_in_background: true  # Its output goes to a log in the state folder.

  - name: invoices
    command: echo "invoices for $CRONLOCK_SLOT"
    tags: [billing]  # cronlock list --tag billing
    every: month
    days: last business day  # Or first sunday, 15, last weekday.
    skip_dates: [december 25, december 31]  # These are no business days.
    at: 18:00

  - name: statements
    id: monthly-mail  # Its earlier name. Its locks and history stay under that.
    for_each: [acme, globex]  # A job for each. Or {file: tenants.txt}.
    command: echo "statement of $CRONLOCK_ITEM for $CRONLOCK_DATE"
    every: month
    retries: 3
    retry_delay: [10s, 1m, 10m]
    # alert_after: 2  # Tell of a failure only when two runs in a row have failed.
    # succeed_within: 5h  # Tell somebody if it has not succeeded by then.

  - name: refund  # It has no timing: cronlock start refund -p ORDER=123
    command: echo "refund $ORDER, because $REASON"
    params:  # Implies `on_request: true`.
      ORDER: {pattern: "[0-9]+"}
      REASON: {default: unknown}

# A chain. `load` starts when `extract` has succeeded, and has the same slots:
#
#   - name: extract
#     command: ./extract
#     every: day
#     at: 2:00
#     catch_up: {within: 3d, slots: all}  # Run every missed night, oldest first.
#     rerun_if_died: true                 # Start again if its server dies.
#     pool: database                      # Add `pools: {database: 2}` at the top.
#
#   - name: load
#     command: ./load
#     needs: extract
#
#   - name: weekly-summary
#     command: ./summary
#     every: monday
#     needs: [{job: load, slots: all, outcome: any}]  # All seven, however they ended.
#
#   - name: migrate
#     command: ./migrate
#     once: 2027-01-15 03:00
