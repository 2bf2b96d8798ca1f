apiVersion: v2
name: steadfs-csi
description: Shared volumes from a SteadFS cluster
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
