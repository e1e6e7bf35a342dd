# Generated from deploy/helm/observer by `cargo xtask manifest`. Change the chart, not this file.
apiVersion: v1
kind: Namespace
metadata:
  name: observer
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Source: observer/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "observer"
  namespace: "observer"
  labels:
    app.kubernetes.io/name: observer
    app.kubernetes.io/instance: "observer"
automountServiceAccountToken: false

---
# Source: observer/templates/configmap.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: observer
  namespace: "observer"
  labels:
    app.kubernetes.io/name: observer
    app.kubernetes.io/instance: "observer"
    app.kubernetes.io/version: "0.2.0"
data:
  observer.toml: ""

---
# Source: observer/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: observer
  namespace: "observer"
  labels:
    app.kubernetes.io/name: observer
    app.kubernetes.io/instance: "observer"
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: observer
      app.kubernetes.io/instance: "observer"
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: observer
        app.kubernetes.io/instance: "observer"
      annotations:
        checksum/config: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
    spec:
      # The sweep of running processes sees only its own pid namespace.
      hostPID: true
      serviceAccountName: "observer"
      # Names come from the node's files, never from the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      containers:
        - name: observer
          image: "localhost/observer:0.2.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --config=/etc/observer/config/observer.toml
            - --path.rootfs=/host
            - --path.cgroupfs=/host/sys/fs/cgroup
            - --web.listen-address=:10091
            - --no-profile
          env:
            # A static pod's name ends with it.
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - name: metrics
              containerPort: 10091
          readinessProbe:
            httpGet:
              path: /-/ready
              port: metrics
              scheme: HTTP
            periodSeconds: 5
            timeoutSeconds: 5
          # Patient, because a restart on an overloaded node would lose the record of the overload.
          livenessProbe:
            httpGet:
              path: /-/healthy
              port: metrics
              scheme: HTTP
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 5
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            readOnlyRootFilesystem: true
            # Kubernetes gives added capabilities to no other user.
            runAsUser: 0
            allowPrivilegeEscalation: false
            seccompProfile:
              type: RuntimeDefault
            # The type that SELinux policies keep for containers that look at their host.
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop:
                - ALL
              add:
                - BPF # load the probes and make their maps
                - PERFMON # attach them to tracepoints, and let them read kernel memory
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/observer/config, readOnly: true}
            - {name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true}
            - {name: pods, mountPath: /host/var/log/pods, readOnly: true}
            - {name: containers, mountPath: /host/var/log/containers, readOnly: true}
            - {name: history, mountPath: /var/lib/observer/history}
      volumes:
        - name: config
          configMap: {name: observer}
        # For the pressure of each service.
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # The names of pods and containers are in the names of these folders' entries. Either
        # gives most of them, so a node that lacks one must not keep the pod from starting.
        - name: pods
          hostPath: {path: "/var/log/pods", type: DirectoryOrCreate}
        - name: containers
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
        # On the node, so that it outlives the pod.
        - name: history
          hostPath: {path: "/var/lib/observer-history", type: DirectoryOrCreate}
