# These rules expect the scrape job "pgratchet". With several streams, give the
# targets of each a "stream" label. The replicas of one stream alert as one.
groups:
  - name: pgratchet
    rules:
      # A refusal ends the process, so this is also how a refusal shows.
      - alert: PgratchetDown
        expr: max by (stream) (up{job="pgratchet"}) == 0 or absent(up{job="pgratchet"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No sync process answers, and the source keeps WAL for the stream.
          action: Run pgratchet status for the cause and the fix.

      - alert: PgratchetNotDriven
        expr: max by (stream) (pgratchet_running) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A sync process is up, but none drives the stream.
          action: Read the log of sync.

      - alert: PgratchetSideUnreachable
        expr: max by (stream, side) (pgratchet_reachable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.side }} cannot be reached.
          action: Check the server, the network and the login. Sync goes on by itself.

      - alert: PgratchetSlotLost
        expr: max by (stream) (pgratchet_slot_lost) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The slot is lost, and with it changes that the target lacks.
          action: Run pgratchet resync.

      - alert: PgratchetWALBudgetHalfSpent
        expr: min by (stream) (pgratchet_wal_safe_bytes / pgratchet_wal_limit_bytes) < 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Over half of the slot's WAL budget is spent.
          action: Raise max_slot_wal_keep_size on the source, or find what slows the target.

      - alert: PgratchetWALBudgetNearlySpent
        expr: min by (stream) (pgratchet_wal_safe_bytes / pgratchet_wal_limit_bytes) < 0.2
        labels: {severity: critical}
        annotations:
          summary: The slot is about to be lost.
          action: Raise max_slot_wal_keep_size on the source now. It needs only a reload.

      # Set the threshold from the free space on the source's WAL disk.
      - alert: PgratchetWALPilingUp
        expr: max by (stream) (pgratchet_wal_retained_bytes unless pgratchet_wal_limit_bytes) > 10 * 2^30
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The slot holds over 10 GiB of WAL, and no limit protects the source's disk.
          action: Check the disk, and set max_slot_wal_keep_size on the source.

      # Lag is expected while the first copy runs.
      - alert: PgratchetLagging
        expr: max by (stream) (pgratchet_lag_seconds and ignoring (phase) pgratchet_phase{phase="streaming"} == 1) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The target is more than a minute behind.
          action: Look for locks and load on the target.

      - alert: PgratchetRetrying
        expr: sum by (stream) (increase(pgratchet_retries_total[10m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Errors keep interrupting the stream.
          action: Read the log of sync.

      - alert: PgratchetCutoverUnfinished
        expr: max by (stream) (pgratchet_phase{phase="cutting_over"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A cutover has not finished, and the source may be refusing writes.
          action: Finish it with pgratchet cutover, or undo it with pgratchet cutover --abort.
