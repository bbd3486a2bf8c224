# The patches that fill the PrometheusRule, without the ConfigMap that carried the rules' text.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../prometheus]
patches:
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: alerts
