# What `kubectl nodepulse status` and `explain` need, in the agents' namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodepulse-reader
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
