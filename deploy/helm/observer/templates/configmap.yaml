{{- if regexMatch "(?m)^process_names:" (toString .Values.config) }}
{{- fail "config is process-exporter's: convert it with `observer import process-exporter FILE`" }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "observer.metadata" . | nindent 2 }}
data:
  observer.toml: {{ .Values.config | toJson }}
