# `forebay follow`, beside the sidecars' ConfigMap. See docs/origin.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [follow.yaml]
