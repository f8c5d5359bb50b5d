{{- $secret := .Values.secret | default .Release.Name }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tlsSecret) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kernelgateway.labels" . | nindent 4 }}
spec:
  # One gateway owns one record. For more, install the chart again under another name.
  replicas: 1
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
    spec:
      serviceAccountName: {{ .Release.Name }}
      # They would be named KERNELGATEWAY_…, and be read as settings.
      enableServiceLinks: false
      {{- if .Values.maintenance }}
      terminationGracePeriodSeconds: 1
      {{- else }}
      terminationGracePeriodSeconds: {{ dig "shutdown_seconds" 70 .Values.settings | add 20 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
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
      containers:
        - name: gateway
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          {{- if .Values.maintenance }}
          command: [sleep, infinity]
          {{- else }}
          args: [serve, --config, /settings/settings.toml]
          startupProbe:
            httpGet: {path: /livez, port: api, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: KERNELGATEWAY_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote $secret }}, key: token}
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
