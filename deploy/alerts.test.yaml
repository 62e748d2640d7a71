# promtool test rules deploy/alerts.test.yaml
# Node `a` has every trouble, and node `b` has none that lasts.
rule_files: [helm/nodepulse/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="nodepulse", node="a"}', values: 0x20}
      - {series: 'up{job="nodepulse", node="b"}', values: 1x18 0 0}
      - {series: 'nodepulse_ready{check="proxy", node="a"}', values: 0x20}
      - {series: 'nodepulse_ready{check="proxy", node="b"}', values: 1x17 0x2}
      - {series: 'nodepulse_watch_stale_seconds{node="a"}', values: 0+60x20}
      - {series: 'nodepulse_watch_stale_seconds{node="b"}', values: 0x17 60+60x2}
      - {series: 'nodepulse_map_entries{map="answers", node="a"}', values: 95x20}
      - {series: 'nodepulse_map_entries{map="answers", node="b"}', values: 90x20}
      - {series: 'nodepulse_map_capacity{map="answers", node="a"}', values: 100x20}
      - {series: 'nodepulse_map_capacity{map="answers", node="b"}', values: 100x20}
      - {series: 'nodepulse_refusals_total{reason="handoff_socket", node="a"}', values: 0+1x20}
      - {series: 'nodepulse_refusals_total{reason="stalled", node="b"}', values: 0+1x20}
      - {series: 'nodepulse_differing_ports{node="a"}', values: 2x20}
      - {series: 'nodepulse_differing_ports{node="b"}', values: 0x18 1 1}
      - {series: 'nodepulse_adaptive_factor{namespace="n", service="a", node="a"}', values: 0.3x20}
      - {series: 'nodepulse_adaptive_factor{namespace="n", service="a", node="b"}', values: 1x20}
      - {series: 'nodepulse_adaptive_factor{namespace="n", service="b", node="a"}', values: 0.1x20}
      - {series: 'nodepulse_adaptive_factor{namespace="n", service="b", node="b"}', values: 0.1x20}
      - {series: 'nodepulse_mirror_sampled_total{namespace="n", service="a"}', values: 0+100x20}
      - {series: 'nodepulse_mirror_sampled_total{namespace="n", service="b"}', values: 0+100x20}
      - {series: 'nodepulse_mirror_outcomes_total{namespace="n", service="a", outcome="ring_full"}', values: 0+20x20}
      - {series: 'nodepulse_mirror_outcomes_total{namespace="n", service="b", outcome="no_match"}', values: 0+90x20}
    promql_expr_test:
      - expr: count by (alertname, node, service) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="NodepulseDown", node="a"}', value: 1}
          - {labels: '{alertname="NodepulseNotReady", node="a"}', value: 1}
          - {labels: '{alertname="NodepulseStale", node="a"}', value: 1}
          - {labels: '{alertname="NodepulseMapNearlyFull", node="a"}', value: 1}
          - {labels: '{alertname="NodepulseHandoffsFail", node="a"}', value: 1}
          - {labels: '{alertname="NodepulseDiffersFromProxy", node="a"}', value: 1}
          - {labels: '{alertname="NodepulsePodStandsOut", node="a", service="a"}', value: 1}
          - {labels: '{alertname="NodepulseMirrorLosesRequests", service="a"}', value: 1}
    alert_rule_test:
      - alertname: NodepulseNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, check: proxy, node: a}
            exp_annotations: {summary: The agent on a fails its proxy check.}
