apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kernelgateway.labels" . | nindent 4 }}
spec:
  selector: {{- include "kernelgateway.labels" . | nindent 4 }}
  {{- if eq (include "kernelgateway.replicas" .) "1" }}
  # There is no other replica to turn to. A gateway that cannot start sandboxes still serves its
  # conversations and its record, and tells new callers why it is not ready.
  publishNotReadyAddresses: true
  {{- end }}
  ports:
    - {name: api, port: 8888, targetPort: api}
