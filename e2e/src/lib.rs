//! Tests and benchmarks on real processes, clients and Kubernetes.
