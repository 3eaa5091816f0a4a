# A shop and a batch job, each with Forebay in front of one Redis: kubectl apply -k deploy/example
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [redis.yaml, shop.yaml]
components: [../sidecar]
images:
  - name: forebay
    newName: forebay # where you pushed it
    newTag: 0.1.0
configMapGenerator:
  - name: forebay
    files: [forebay.toml]
secretGenerator:
  - name: forebay
    literals: [password=change-me]
generatorOptions:
  disableNameSuffixHash: true # a change then reaches running pods, and does not replace them
