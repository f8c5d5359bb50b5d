{{- if ne (include "kernelgateway.replicas" .) "1" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kernelgateway.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "kernelgateway.labels" . | nindent 6 }}
{{- end }}
