groups:
  - name: nodepulse
    rules:
      - alert: NodepulseDown
        expr: up{job="nodepulse"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} is down, and its answers end with its lease.
      - alert: NodepulseNotReady
        expr: nodepulse_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} fails its {{ $labels.check }} check.
      - alert: NodepulseStale
        expr: nodepulse_watch_stale_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} has not heard the API server for five minutes.
      - alert: NodepulseMapNearlyFull
        expr: nodepulse_map_entries / nodepulse_map_capacity > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.map }} map on {{ $labels.node }} is over 90% full.
      - alert: NodepulseHandoffsFail
        expr: rate(nodepulse_refusals_total{reason="handoff_socket"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} cannot take over connections from the kernel.
      - alert: NodepulseDiffersFromProxy
        expr: nodepulse_differing_ports > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: The observing agent on {{ $labels.node }} would answer differently from the proxy.
      - alert: NodepulsePodStandsOut
        expr: >-
          nodepulse_adaptive_factor
          < on (namespace, service) group_left () max by (namespace, service) (nodepulse_adaptive_factor) / 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pod of {{ $labels.namespace }}/{{ $labels.service }} on {{ $labels.node }} fails more or is slower than those on another node.
      - alert: NodepulseMirrorLosesRequests
        expr: >-
          sum by (namespace, service) (rate(nodepulse_mirror_outcomes_total{outcome=~".*_full|rate_limited|no_shadow|shadow_.*"}[5m]))
          / sum by (namespace, service) (rate(nodepulse_mirror_sampled_total[5m])) > 0.1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Over a tenth of the samples of {{ $labels.namespace }}/{{ $labels.service }} do not reach their shadow.
