apiVersion: v2
name: ottla
description: The Kubernetes operator for Ottla, a Kafka-compatible broker
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.32.0-0"
keywords: [kafka, operator, streaming]
