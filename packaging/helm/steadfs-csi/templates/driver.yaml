apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ .Values.driverName | quote }}
  labels: {{- include "steadfs.labels" . | nindent 4 }}
spec:
  # Attaching is what gives a node a volume's credential.
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "steadfs.labels" . | nindent 4 }}
data:
  {{- if regexMatch "(?m)^[^#\n]*zookeeper-auth\"?\\s*=\\s*[\"'][^\"']" .Values.config }}
  {{- fail "the config file has the password zookeeper-auth, which no client needs: give a copy without that line" }}
  {{- end }}
  steadfs.toml: {{ required "give the cluster's config file with --set-file config=steadfs.toml" .Values.config | toJson }}
