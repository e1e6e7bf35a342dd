apiVersion: v1
kind: Pod
metadata: {name: haproxy, namespace: kube-system}
spec:
  containers:
    - name: proxy
      image: localhost/busybox:1
      command: [sh, -c, "for _ in $$(seq 7); do /bin/usleep 1; done; exec pause"]
