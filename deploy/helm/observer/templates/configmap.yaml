apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "observer.metadata" . | nindent 2 }}
data:
  observer.toml: {{ .Values.config | toJson }}
