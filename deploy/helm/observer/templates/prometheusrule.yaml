{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "observer.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    {{- /* The PodMonitor makes `instance` the node's name, and the pod does not listen there. */}}
    {{- $kubectl := printf "kubectl -n %s" .Release.Namespace }}
    {{- $pod := printf "%s get pod -o name -l app.kubernetes.io/name=observer --field-selector spec.nodeName={{ $labels.instance }}" $kubectl }}
    {{- $inPod := printf "%s exec $(%s) -- observer report" $kubectl $pod }}
    {{- range $path, $_ := .Files.Glob "rules/*" }}
    {{- $rules := $.Files.Get $path }}
    {{- if $.Values.podMonitor.enabled }}
    {{- $rules = replace "observer report --connect {{ $labels.instance }}" $inPod $rules }}
    {{- end }}
    {{- (fromYaml $rules).groups | toYaml | nindent 4 }}
    {{- end }}
{{- end }}
