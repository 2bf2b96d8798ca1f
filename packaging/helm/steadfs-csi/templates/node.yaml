{{- $kubelet := clean .Values.node.kubeletDir }}
{{- $plugin := printf "%s/plugins/%s" $kubelet .Values.driverName }}
{{- $state := printf "%s/%s" (clean .Values.node.stateDir) .Values.driverName }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-node
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "steadfs.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "steadfs.selector" . | nindent 6 }}
      app.kubernetes.io/component: node
  template:
    metadata:
      labels: {{- include "steadfs.labels" . | nindent 8 }}
        app.kubernetes.io/component: node
      annotations:
        checksum/config: {{ sha256sum .Values.config | quote }}
    spec:
      serviceAccountName: {{ .Release.Name }}-node
      automountServiceAccountToken: false
      # Mounts are served on the host, so that they outlive this pod and can tell other pods' processes apart.
      hostPID: true
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- include "steadfs.placement" .Values.node | nindent 6 }}
      containers:
        - name: steadfs
          {{- include "steadfs.image" . | nindent 10 }}
          args:
            - csi
            - --endpoint=unix:///csi/csi.sock
            - --config=/etc/steadfs/steadfs.toml
            - {{ printf "--driver-name=%s" .Values.driverName | quote }}
            - --node-id=$(NODE_NAME)
            - {{ printf "--state-dir=%s" $state | quote }}
            - --host-pid=1
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: STEADFS_LOG_LEVEL, value: {{ .Values.logLevel | quote }}}
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          resources: {{ toJson .Values.node.resources }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: config, mountPath: /etc/steadfs, readOnly: true}
            - {name: state, mountPath: {{ quote $state }}}
            - {name: kubelet, mountPath: {{ quote $kubelet }}, mountPropagation: Bidirectional}
        - name: registrar
          image: {{ .Values.sidecars.registrar | quote }}
          args:
            - --csi-address=/csi/csi.sock
            - {{ printf "--kubelet-registration-path=%s/csi.sock" $plugin | quote }}
          {{- include "steadfs.unprivileged" . | nindent 10 }}
          resources: {{ toJson .Values.sidecars.resources }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registry, mountPath: /registration}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name }}-config}}
        - {name: socket, hostPath: {path: {{ quote $plugin }}, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: {{ quote $state }}, type: DirectoryOrCreate}}
        - {name: kubelet, hostPath: {path: {{ quote $kubelet }}, type: Directory}}
        - {name: registry, hostPath: {path: {{ printf "%s/plugins_registry" $kubelet | quote }}, type: Directory}}
