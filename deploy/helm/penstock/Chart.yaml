apiVersion: v2
name: penstock
description: A Kafka proxy
type: application
version: 0.1.0
appVersion: local
kubeVersion: ">=1.25.0-0"
