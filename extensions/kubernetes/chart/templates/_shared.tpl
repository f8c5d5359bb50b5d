{{- define "kernelgateway.labels" -}}
app.kubernetes.io/name: kernelgateway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kernelgateway.sandboxNamespace" -}}
{{- $namespace := .Values.sandboxNamespace | default (printf "%s-sandboxes" .Release.Name) }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "sandboxNamespace must not be the release's: whoever makes pods there can read its Secrets" }}
{{- end }}
{{- $namespace }}
{{- end }}

{{/* The user's settings, over the chart's defaults and under what the other templates rely on. */}}
{{- define "kernelgateway.settings" -}}
{{- $settings := mergeOverwrite
      (dict "profiles" (dict "default" (dict)) "kubernetes" (dict
        "image_pull_policy" .Values.imagePullPolicy "image_pull_secrets" .Values.imagePullSecrets))
      (deepCopy .Values.settings)
      (dict "backend" "kubernetes" "port" 8888 "signing_key" "/keys/signing-key.pem"
        "kubernetes" (dict "namespace" (include "kernelgateway.sandboxNamespace" .))) }}
{{- range $profile := $settings.profiles }}
{{- $_ := set $profile "image" ($profile.image | default $.Values.sandboxImage) }}
{{- end }}
{{- $service := printf "%s.%s" .Release.Name .Release.Namespace }}
{{- $names := list .Release.Name $service (print $service ".svc") (print $service ".svc.cluster.local") }}
{{- $_ := set $settings "allowed_hosts" (concat $names ($settings.allowed_hosts | default list)) }}
{{- if .Values.tlsSecret }}
{{- $_ := mergeOverwrite $settings (dict "tls_certificate" "/tls/tls.crt" "tls_key" "/tls/tls.key") }}
{{- end }}
{{- toToml $settings }}
{{- end }}
