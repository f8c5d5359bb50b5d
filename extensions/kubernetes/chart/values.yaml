# The gateway's image and the sandboxes'. Both are required: see docs/deploy.md.
image: ""
sandboxImage: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret of yours, with the keys `token` and `signing-key.pem`. Default: the release's name.
secret: ""
# A Secret of type kubernetes.io/tls. With it the gateway speaks HTTPS only.
tlsSecret: ""
# Further Secrets, each mounted at /secrets/NAME, such as the credentials of tools.
extraSecrets: []

# The chart makes this namespace, and deletes it with the release. Default: RELEASE-sandboxes.
sandboxNamespace: ""

# Any of the gateway's settings, as in its TOML file.
settings: {}

storage:
  size: 20Gi
  # Default: the cluster's. It must give a block device or a local disk, not a network file system.
  className: ""

# Keeps the volume mounted with no gateway running, for a backup or a restore.
maintenance: false

resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 2Gi}
nodeSelector: {}
tolerations: []
