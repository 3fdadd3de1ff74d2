//! The cluster's metadata: records, image, placement and elections.
