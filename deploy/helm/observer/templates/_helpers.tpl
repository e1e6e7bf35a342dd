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

{{- /* An upgrade with --reuse-values does not get the defaults of new values. */}}
{{- define "observer.createsAccount" -}}
{{- if dig "create" true (.Values.serviceAccount | default dict) }}true{{ end -}}
{{- end }}

{{- define "observer.account" -}}
{{- $own := include "observer.createsAccount" . | empty | ternary "default" (include "observer.name" .) -}}
{{- (.Values.serviceAccount).name | default $own | quote -}}
{{- end }}
