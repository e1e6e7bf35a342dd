apiVersion: v2
name: observer
description: Accounts for every process on every node, however short-lived, with eBPF
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
