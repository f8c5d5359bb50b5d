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

# The number of gateways. More than one needs `stores`.
replicas: 1
# PostgreSQL for the record and an S3 bucket for the files, in place of the volume.
stores:
  # A Secret of yours, with the keys `database` (a URL), `AWS_ACCESS_KEY_ID` and
  # `AWS_SECRET_ACCESS_KEY`.
  secret: ""
  bucket: ""
  prefix: ""
  # Default: Amazon S3, in us-east-1.
  s3Url: ""
  region: ""

# For a namespace that denies traffic by default. Gateways may always reach each other and DNS.
networkPolicy:
  enabled: false
  # Who may call, as a NetworkPolicy's `from`. Default: anybody.
  clients: []
  # The TCP ports of the stores, the API server, and whatever cells may call through the gateway.
  ports: [443, 5432, 6443]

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

# For the gateway's pods, and for its service account, such as an IAM role. Sandboxes' pods take
# `settings.kubernetes.annotations`.
podAnnotations: {}
serviceAccountAnnotations: {}
# The gateway's user and group. On OpenShift, take the first id of the namespace's range.
userId: 65532
