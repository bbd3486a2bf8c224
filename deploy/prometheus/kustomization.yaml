# Turns alerts.yml into a patch for the PrometheusRule in ../kubernetes, so that one file serves
# both. Kustomize can't parse a plain file, but it can append its text to a patch.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rule-patch.yaml]
configMapGenerator:
  - name: alerts
    files: [text=alerts.yml]
replacements:
  - source: {kind: ConfigMap, name: alerts, fieldPath: data.text}
    targets:
      - select: {kind: PatchTransformer, name: add-groups}
        fieldPaths: [patch]
        options: {delimiter: "\n", index: 1000}
