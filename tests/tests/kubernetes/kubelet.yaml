apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: DRIVER
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /etc/kubernetes/manifests
tlsCertFile: /etc/kubernetes/cluster.crt
tlsPrivateKeyFile: /etc/kubernetes/cluster.key
authentication:
  x509: {clientCAFile: /etc/kubernetes/cluster.crt}
failCgroupV1: false
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
runtimeRequestTimeout: 10m
