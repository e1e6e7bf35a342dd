# Each container runs `usleep` a number of times of its own, and no other process has that name.
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  replicas: 2
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      containers:
        - name: web
          image: localhost/busybox:1
          command: [sh, -c, "for _ in $$(seq 20); do /bin/usleep 1; done; exec pause"]
        - name: sidecar
          image: localhost/busybox:1
          command: [sh, -c, "for _ in $$(seq 3); do /bin/usleep 1; done; exec pause"]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: database}
spec:
  selector: {matchLabels: {app: database}}
  template:
    metadata: {labels: {app: database}}
    spec:
      containers:
        - name: server
          image: localhost/busybox:1
          command: [sh, -c, "for _ in $$(seq 5); do /bin/usleep 1; done; exec pause"]
          resources: {limits: {cpu: 500m, memory: 64Mi}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly-report}
spec:
  schedule: "* * * * *"
  # An emulated node can take over a minute for a job, and would drown in those that follow.
  concurrencyPolicy: Forbid
  # The test counts its jobs, and by default only the last three are kept.
  successfulJobsHistoryLimit: 100
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: render
              image: localhost/busybox:1
              command: [usleep, "50000"]
