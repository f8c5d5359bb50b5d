{{- $policy := .Values.networkPolicy | default dict }}
{{- if $policy.enabled }}
{{- $gateways := dict "podSelector" (dict "matchLabels" (include "kernelgateway.labels" . | fromYaml)) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kernelgateway.labels" . | nindent 4 }}
spec:
  podSelector: {{ toJson $gateways.podSelector }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8888}]
      {{- with $policy.clients }}
      from: {{ append . $gateways | toJson }}
      {{- end }}
  egress:
    - ports: [{port: 8888}]
      to: [{{ toJson $gateways }}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports:
        {{- range required "networkPolicy.ports is required" $policy.ports }}
        - port: {{ . }}
        {{- end }}
{{- end }}
