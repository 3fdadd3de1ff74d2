//! Ottla's Kubernetes API types.
