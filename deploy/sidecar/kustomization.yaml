# Adds Forebay to every workload with the label `forebay: sidecar`. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    target:
      kind: (Deployment|StatefulSet|DaemonSet|Job)
      labelSelector: forebay=sidecar
