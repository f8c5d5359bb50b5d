{{- $secret := .Values.secret | default .Release.Name }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tlsSecret) }}
{{- $user := .Values.userId | default 65532 | int64 }}
{{- $hasStores := include "kernelgateway.hasStores" . }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kernelgateway.labels" . | nindent 4 }}
spec:
  replicas: {{ include "kernelgateway.replicas" . }}
  {{- if $hasStores }}
  # An upgrade replaces one pod at a time. This lets the Service find each before the next goes.
  minReadySeconds: 3
  {{- end }}
  serviceName: {{ .Release.Name }}
  # Otherwise a pod that never became ready would not be replaced by the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "kernelgateway.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kernelgateway.labels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ include "kernelgateway.settings" . | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      enableServiceLinks: false
      {{- if .Values.maintenance }}
      terminationGracePeriodSeconds: 1
      {{- else if $hasStores }}
      # Running cells finish, and then variables are saved for the gateway that takes over.
      terminationGracePeriodSeconds: {{ dig "shutdown_seconds" 70 .Values.settings | mul 2 | add 60 }}
      {{- else }}
      terminationGracePeriodSeconds: {{ dig "shutdown_seconds" 70 .Values.settings | add 20 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: {{ $user }}
        runAsGroup: {{ $user }}
        fsGroup: {{ $user }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if $hasStores }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "kernelgateway.labels" . | nindent 14 }}
      {{- end }}
      containers:
        - name: gateway
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          {{- if .Values.maintenance }}
          command: [sleep, infinity]
          {{- else }}
          # An empty host is every address, of IPv4 and of IPv6.
          args: [serve, --config, /settings/settings.toml, --host=]
          startupProbe:
            httpGet: {path: /livez, port: api, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: {{ if $hasStores }}/readyz{{ else }}/healthz{{ end }}, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
          {{- if $hasStores }}
          # The Service needs a moment to stop sending requests to a pod that is ending.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: KERNELGATEWAY_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote $secret }}, key: token}
            {{- if $hasStores }}
            {{- /* As variables, so that `kubectl exec … kernelgateway token` finds the stores too. */}}
            {{- $stores := .Values.stores }}
            - {name: KERNELGATEWAY_SIGNING_KEY, value: /keys/signing-key.pem}
            # A record from before the stores stays in /data/record, to be moved.
            - {name: KERNELGATEWAY_DATA_DIR, value: /data/replica}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: KERNELGATEWAY_REPLICAS__ADDRESS, value: "{{ lower $scheme }}://[$(POD_IP)]:8888"}
            - name: KERNELGATEWAY_REPLICAS__DATABASE
              valueFrom:
                secretKeyRef: {name: {{ quote $stores.secret }}, key: database}
            {{- range $name := list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: {name: {{ quote $stores.secret }}, key: {{ $name }}, optional: true}
            {{- end }}
            {{- range $name, $value := dict "BUCKET" $stores.bucket "PREFIX" $stores.prefix "S3_URL" $stores.s3Url "REGION" $stores.region }}
            {{- with $value }}
            - {name: KERNELGATEWAY_REPLICAS__{{ $name }}, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- end }}
          ports:
            - {name: api, containerPort: 8888}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: settings, mountPath: /settings, readOnly: true}
            - {name: keys, mountPath: /keys, readOnly: true}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- range $number, $name := .Values.extraSecrets }}
            - {name: extra-{{ $number }}, mountPath: /secrets/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: settings
          configMap: {name: {{ .Release.Name }}}
        - name: keys
          secret:
            secretName: {{ quote $secret }}
            defaultMode: 288 # 0440
            items: [{key: signing-key.pem, path: signing-key.pem}]
        {{- with .Values.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 288}
        {{- end }}
        {{- range $number, $name := .Values.extraSecrets }}
        - name: extra-{{ $number }}
          secret: {secretName: {{ quote $name }}, defaultMode: 288}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
