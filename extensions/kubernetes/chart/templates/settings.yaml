apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kernelgateway.labels" . | nindent 4 }}
data:
  settings.toml: | {{- include "kernelgateway.settings" . | nindent 4 }}
