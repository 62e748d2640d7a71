apiVersion: v2
name: nodepulse
description: Answers load balancers' node health checks from eBPF
type: application
version: 0.1.0
appVersion: 0.1.0
