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

{{/* Not empty if the record is in the stores. With --reuse-values, `stores` may be missing. */}}
{{- define "kernelgateway.hasStores" -}}
{{- $stores := .Values.stores | default dict }}
{{- if and $stores.secret $stores.bucket }}
{{- true }}
{{- else if gt (include "kernelgateway.replicas" . | int) 1 }}
{{- fail "more than one replica needs stores.secret and stores.bucket, or each would have a record of its own" }}
{{- else if or (values $stores | compact) .Values.settings.replicas }}
{{- fail "the stores need both stores.secret and stores.bucket" }}
{{- end }}
{{- end }}

{{- define "kernelgateway.replicas" -}}
{{- .Values.replicas | default 1 }}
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
