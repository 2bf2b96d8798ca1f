{{- if .Values.storageClass.create }}
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ .Values.storageClass.name | quote }}
  labels: {{- include "steadfs.labels" . | nindent 4 }}
  annotations:
    storageclass.kubernetes.io/is-default-class: {{ .Values.storageClass.default | quote }}
provisioner: {{ .Values.driverName | quote }}
reclaimPolicy: {{ .Values.storageClass.reclaimPolicy }}
allowVolumeExpansion: true
volumeBindingMode: Immediate
mountOptions: {{ toJson .Values.storageClass.mountOptions }}
{{- with .Values.storageClass.parameters }}
parameters:
  {{- range $key, $value := . }}
  {{- if not (kindIs "string" $value) }}{{ fail (printf "storageClass.parameters.%s must be text: quote it, or use --set-string" $key) }}{{ end }}
  {{ $key | quote }}: {{ $value | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- if include "steadfs.snapshots" . }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: {{ .Values.snapshots.className | quote }}
  labels: {{- include "steadfs.labels" . | nindent 4 }}
driver: {{ .Values.driverName | quote }}
deletionPolicy: {{ .Values.snapshots.deletionPolicy }}
{{- end }}
