# Check this file:    tidemill validate stack.yaml
# See when it fires:  tidemill next stack.yaml
# Run it:             tidemill run stack.yaml

manifest:
  # Jobs and their history are stored under this id, so keep it once the stack has run.
  id: "$ID"
  name: "$NAME"
  version: 0.1.0
  type: app

jobs:
  # A body is JavaScript that runs in a sandbox.
  - name: heartbeat
    schedule:
      type: interval
      intervalMs: 10000
    body:
      language: js
      capabilities: [log]
      source: |
        ctx.log.info("still here");

  # A handler names one of the functions below.
  - name: nightly_report
    schedule:
      type: cron
      expression: "0 3 * * *"
      timezone: UTC
    handler: report
    retryPolicy:
      maxRetries: 3
      backoffMultiplier: 2
    timeoutMs: 60000

functions:
  report:
    command: [echo, "the report goes here"]
