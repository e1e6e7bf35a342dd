{{- define "observer.securityContext" -}}
{{- $readsProcesses := or .Values.profile.enabled (.Values.details).enabled -}}
readOnlyRootFilesystem: true
# Kubernetes gives added capabilities to no other user.
runAsUser: 0
{{- if .Values.privileged }}
privileged: true
{{- else }}
allowPrivilegeEscalation: false
seccompProfile:
  {{- .Values.seccompProfile | default (dict "type" "RuntimeDefault") | toYaml | nindent 2 }}
# The type that SELinux policies keep for containers that look at their host.
seLinuxOptions:
  type: spc_t
{{- if $readsProcesses }}
# The default profile hides the mappings of processes that are outside containers.
appArmorProfile:
  type: Unconfined
{{- end }}
capabilities:
  drop:
    - ALL
  add:
    - BPF # load the probes and make their maps
    - PERFMON # attach them to tracepoints, and let them read kernel memory
    {{- if .Values.linux510 }}
    - SYS_RESOURCE # lift the limit on locked memory, which Linux 5.10 applies to maps
    {{- end }}
    {{- if $readsProcesses }}
    - SYS_PTRACE # read other processes' mappings
    - DAC_READ_SEARCH # read other users' programs, and list their open files
    {{- end }}
    {{- if .Values.profile.enabled }}
    - CHECKPOINT_RESTORE # open a mapped file that has been deleted or is in another container
    - SYSLOG # see the addresses in /proc/kallsyms, to name kernel frames
    {{- end }}
{{- end }}
{{- end }}
