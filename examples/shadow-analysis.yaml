# Gating a rollout on how its shadow compares with production: see docs/comparing.md.
# The query counts the nodes on which the shadow differs. It has no value until some node has a verdict.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: shadow-is-the-same
spec:
  args:
    - name: namespace
    - name: service
  metrics:
    - name: nodes-that-differ
      initialDelay: 5m
      interval: 1m
      count: 5
      # With no value neither holds, and the analysis is inconclusive.
      successCondition: len(result) == 1 && result[0] == 0
      failureCondition: len(result) == 1 && result[0] > 0
      provider:
        prometheus:
          address: http://prometheus.monitoring:9090
          query: |
            sum(nodepulse_shadow_verdict{namespace="{{args.namespace}}", service="{{args.service}}", verdict="differs"})
            and sum(nodepulse_shadow_verdict{namespace="{{args.namespace}}", service="{{args.service}}", verdict!="unknown"}) > 0
---
# In a Canary's analysis.metrics: {name: shadow, templateRef: {name: shadow-differs}, thresholdRange: {max: 0},
# templateVariables: {service: NAME OF THE MIRRORED SERVICE}}
apiVersion: flagger.app/v1beta1
kind: MetricTemplate
metadata:
  name: shadow-differs
spec:
  provider:
    type: prometheus
    address: http://prometheus.monitoring:9090
  query: |
    sum(nodepulse_shadow_verdict{namespace="{{ namespace }}", service="{{ variables.service }}", verdict="differs"})
    and sum(nodepulse_shadow_verdict{namespace="{{ namespace }}", service="{{ variables.service }}", verdict!="unknown"}) > 0
