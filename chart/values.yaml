# Built from the Dockerfile beside this chart.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A spec whose image and Pod template become the engine `vllm`, and whose flags and variables jobs
# may repeat: --set-file spec=chat.yaml
spec: ""
# The service's settings, as in docs/service.md. More engines go here.
settings: {}

# Lets it list nodes, to find the kinds of device. That takes a ClusterRole.
# Without it, describe each kind under settings.devices.
readNodes: true

# A Secret with the key `token`. Without one, the chart makes its own and keeps it over upgrades.
existingSecret: ""

# For the queue, the studies and the reports. It stays when the release is removed.
storage:
  size: 20Gi
  storageClassName: null
  existingClaim: ""

# Lets only the tuner reach a trial's Pod.
networkPolicy: true

# It sends the load of all trials, so allow a core for each that runs at once. A limit would distort latency.
resources:
  requests: {cpu: "4", memory: 4Gi}
nodeSelector: {}
tolerations: []
# Such as TZ for the window, or a secret that settings.allow.secrets lists.
env: []
# Such as one with request logs, for settings.allow.paths.
volumes: []
volumeMounts: []
