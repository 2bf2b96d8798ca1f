{{- define "steadfs.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "steadfs.labels" -}}
{{ include "steadfs.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "steadfs.image" -}}
{{- $repository := required "set image.repository to where you have pushed what the Dockerfile builds" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- /* It is empty for no. */}}
{{- define "steadfs.snapshots" -}}
{{- $enabled := toString .Values.snapshots.enabled }}
{{- if not (has $enabled (list "true" "false" "auto")) }}{{ fail "snapshots.enabled must be true, false or auto" }}{{ end }}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") (.Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1")) }}yes{{ end }}
{{- end }}

{{- /* The socket is root's alone, and the controller's uid is its user in SteadFS. */}}
{{- define "steadfs.unprivileged" -}}
securityContext:
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- /* It takes .Values.controller or .Values.node. */}}
{{- define "steadfs.placement" -}}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .nodeSelector | toJson }}
tolerations: {{ toJson .tolerations }}
priorityClassName: {{ .priorityClassName | quote }}
{{- end }}
