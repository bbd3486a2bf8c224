apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
  - monitoring.yaml
  - ../../grafana
transformers:
  - rules
images:
  - name: training
    newName: registry.example.com/your-training-image
    newTag: latest
labels:
  # The label by which your Prometheus selects monitors and rules.
  - pairs:
      release: kube-prometheus-stack
