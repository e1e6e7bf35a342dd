{{- /* An upgrade with --reuse-values does not get the defaults of new values. */ -}}
{{- $history := mergeOverwrite (dict "enabled" true "hostPath" "/var/lib/observer-history") (.Values.history | default dict) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "observer.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "observer.selector" . | nindent 6 }}
  updateStrategy:
    {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- include "observer.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ .Values.config | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # The sweep of running processes sees only its own pid namespace.
      hostPID: true
      serviceAccountName: {{ include "observer.account" . }}
      # Names come from the node's files, never from the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: observer
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/observer/config/observer.toml
            - --path.rootfs=/host
            - --path.cgroupfs=/host/sys/fs/cgroup
            - --web.listen-address=:{{ .Values.web.port }}
            {{- if .Values.web.secretName }}
            - --web.config.file=/etc/observer/web/web.yml
            {{- end }}
            {{- if .Values.profile.enabled }}
            - --profile
            {{- else }}
            - --no-profile
            {{- end }}
            {{- if not $history.enabled }}
            - --no-history
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # A static pod's name ends with it.
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - name: metrics
              containerPort: {{ .Values.web.port }}
          readinessProbe:
            httpGet:
              path: /-/ready
              port: metrics
              scheme: {{ upper .Values.web.scheme }}
            periodSeconds: 5
            timeoutSeconds: 5
          # Patient, because a restart on an overloaded node would lose the record of the overload.
          livenessProbe:
            httpGet:
              path: /-/healthy
              port: metrics
              scheme: {{ upper .Values.web.scheme }}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- include "observer.securityContext" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/observer/config, readOnly: true}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true}
            - {name: pods, mountPath: /host/var/log/pods, readOnly: true}
            - {name: containers, mountPath: /host/var/log/containers, readOnly: true}
            {{- if .Values.userNames }}
            - {name: users, mountPath: /host/etc/passwd, readOnly: true}
            {{- end }}
            {{- if .Values.web.secretName }}
            - {name: web, mountPath: /etc/observer/web, readOnly: true}
            {{- end }}
            {{- if .Values.profile.pushSecretName }}
            - {name: push, mountPath: /etc/observer/push, readOnly: true}
            {{- end }}
            {{- if .Values.profile.enabled }}
            - {name: state, mountPath: /var/lib/observer}
            {{- end }}
            {{- if $history.enabled }}
            - {name: history, mountPath: /var/lib/observer/history}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "observer.name" . }}}
        # For the pressure of each service.
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # The names of pods and containers are in the names of these folders' entries. Either
        # gives most of them, so a node that lacks one must not keep the pod from starting.
        - name: pods
          hostPath: {path: {{ .Values.podLogsDir | default "/var/log/pods" | quote }}, type: DirectoryOrCreate}
        - name: containers
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
        {{- if .Values.userNames }}
        - name: users
          hostPath: {path: /etc/passwd, type: File}
        {{- end }}
        {{- with .Values.web.secretName }}
        - name: web
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with .Values.profile.pushSecretName }}
        - name: push
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- if .Values.profile.enabled }}
        - name: state
          emptyDir: {}
        {{- end }}
        {{- if $history.enabled }}
        # On the node, so that it outlives the pod.
        - name: history
          hostPath: {path: {{ quote $history.hostPath }}, type: DirectoryOrCreate}
        {{- end }}
