{{- $sidecars := dict "provisioner" (list) "attacher" (list) "resizer" (list "--handle-volume-inuse-error=false") }}
{{- if include "steadfs.snapshots" . }}{{ $_ := set $sidecars "snapshotter" (list "--feature-gates=CSIVolumeGroupSnapshot=false") }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "steadfs.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "steadfs.selector" . | nindent 6 }}
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels: {{- include "steadfs.labels" . | nindent 8 }}
        app.kubernetes.io/component: controller
      annotations:
        checksum/config: {{ sha256sum .Values.config | quote }}
    spec:
      serviceAccountName: {{ .Release.Name }}-controller
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- include "steadfs.placement" .Values.controller | nindent 6 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "steadfs.selector" . | nindent 20 }}
                    app.kubernetes.io/component: controller
      containers:
        - name: steadfs
          {{- include "steadfs.image" . | nindent 10 }}
          args:
            - csi
            - --endpoint=unix:///csi/csi.sock
            - --config=/etc/steadfs/steadfs.toml
            - {{ printf "--driver-name=%s" .Values.driverName | quote }}
            - {{ printf "--volumes-dir=%s" .Values.volumesDir | quote }}
          env:
            - {name: STEADFS_CREDENTIALS, value: /etc/steadfs-admin}
            - {name: STEADFS_LOG_LEVEL, value: {{ .Values.logLevel | quote }}}
          {{- include "steadfs.unprivileged" . | nindent 10 }}
          resources: {{ toJson .Values.controller.resources }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: config, mountPath: /etc/steadfs, readOnly: true}
            - {name: admin, mountPath: /etc/steadfs-admin, readOnly: true}
            - {name: tmp, mountPath: /tmp}
        {{- range $name, $args := $sidecars }}
        - name: {{ $name }}
          image: {{ get $.Values.sidecars $name | quote }}
          args: {{ concat (list "--csi-address=/csi/csi.sock" "--timeout=1m" "--leader-election" (printf "--leader-election-namespace=%s" $.Release.Namespace)) $args | toJson }}
          {{- include "steadfs.unprivileged" $ | nindent 10 }}
          resources: {{ toJson $.Values.sidecars.resources }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        {{- end }}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {medium: Memory}}
        - {name: config, configMap: {name: {{ .Release.Name }}-config}}
        - {name: admin, secret: {secretName: {{ .Values.adminSecret | quote }}, defaultMode: 256}} # 0400
