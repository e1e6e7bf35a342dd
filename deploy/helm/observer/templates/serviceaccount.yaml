{{- if include "observer.createsAccount" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "observer.account" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "observer.selector" . | nindent 4 }}
automountServiceAccountToken: false
{{- end }}
