# tidemill run examples/quickstart.yaml
#
# One job that works, and one whose first attempt always fails. Stop with Ctrl-C, then see what was kept:
#
#   tidemill jobs history flaky_report

manifest:
  id: quickstart

jobs:
  - name: heartbeat
    schedule: { type: interval, intervalMs: 2000 }
    body:
      language: js
      capabilities: [log]
      source: ctx.log.info("still here")

  - name: flaky_report
    schedule: { type: interval, intervalMs: 3000 }
    handler: send_report
    retryPolicy: { maxRetries: 2, backoffMs: 1000 }
    timeoutMs: 10000

  - name: nightly_report
    schedule: { type: cron, expression: "0 3 * * *", timezone: Europe/Berlin }
    handler: send_report
    retryPolicy: { maxRetries: 5, backoffMs: 60000, backoffMultiplier: 2, maxRetryDelayMs: 900000 }

functions:
  send_report:
    command:
      - sh
      - -c
      - |
        if [ "$TIDEMILL_ATTEMPT" = 1 ]; then
          echo "the mail server is busy" >&2
          exit 1
        fi
        echo "sent the report for $TIDEMILL_SCHEDULED_FOR"
