# The manifest by which krew installs the kubectl plugin. `cargo xtask dist` fills it in for each tarball.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: nodepulse
spec:
  version: v$VERSION
  shortDescription: See and drain the nodes behind load balancers
  description: |
    Asks the nodepulse agents of all nodes at once which nodes a Service's load
    balancer uses, and why not the others. Drains a node, and waits until the
    load balancers have let go of it.
  caveats: |
    The cluster must run nodepulse, and you must be allowed to port-forward to
    its pods. For completion in kubectl, put a link to the plugin on your PATH
    under the name kubectl_complete-nodepulse.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: $ARCH}
      uri: "$URI"
      sha256: "$SHA256"
      bin: kubectl-nodepulse
      files:
        - {from: "*/kubectl-nodepulse", to: .}
        - {from: "*/LICENSE-*", to: .}
