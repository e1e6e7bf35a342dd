{{- if .Values.openshift }}
{{- if eq (include "observer.account" .) (quote "default") }}
{{- fail "openshift would make every pod of the default account privileged: give serviceAccount.name" }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "observer.metadata" . | nindent 2 }}
# No lesser constraints allow hostPID, hostPath and added capabilities together.
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:openshift:scc:privileged
subjects:
  - kind: ServiceAccount
    name: {{ include "observer.account" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
