{{- define "observer.name" -}}
{{- contains "observer" .Release.Name | ternary .Release.Name (printf "%s-observer" .Release.Name) -}}
{{- end }}

{{- define "observer.selector" -}}
app.kubernetes.io/name: observer
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "observer.metadata" -}}
name: {{ include "observer.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "observer.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}
