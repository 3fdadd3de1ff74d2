//! The Kubernetes operator for Ottla.
