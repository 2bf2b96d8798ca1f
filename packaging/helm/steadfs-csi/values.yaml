image:
  # Required: where you have pushed what the Dockerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Required: the text of steadfs.toml, as by --set-file config=FILE.
config: ""
# The Secret with an admin's bundle: ca.pem, identity.pem and web-token. Only the controller gets it.
adminSecret: steadfs-admin

# A second release in one Kubernetes cluster needs another name, and other names for its classes.
driverName: csi.steadfs.io
# The directory of SteadFS that holds the volumes. Each release needs its own.
volumesDir: /kubernetes
logLevel: info

controller:
  replicas: 2
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 10m, memory: 64Mi}

node:
  kubeletDir: /var/lib/kubelet
  # The driver keeps a directory of its name here. It must outlast reboots and allow programs.
  stateDir: /var/lib/steadfs-csi
  nodeSelector: {}
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 10m, memory: 32Mi}

storageClass:
  create: true
  name: steadfs
  default: false
  reclaimPolicy: Delete
  # mode, inodes and undo
  parameters: {}
  mountOptions: []

snapshots:
  # true, false, or auto: on if the cluster has the VolumeSnapshot API.
  enabled: auto
  className: steadfs
  deletionPolicy: Delete

sidecars:
  provisioner: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
  attacher: registry.k8s.io/sig-storage/csi-attacher:v4.10.0
  resizer: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
  snapshotter: registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1
  registrar: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.15.0
  resources:
    requests: {cpu: 10m, memory: 32Mi}
