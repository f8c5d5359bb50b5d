{{- $namespace := include "kernelgateway.sandboxNamespace" . }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "kernelgateway.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
---
# The link goes through the kubelet, so a sandbox needs no traffic at all.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: {{ $namespace }}
  labels: {{- include "kernelgateway.labels" . | nindent 4 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
