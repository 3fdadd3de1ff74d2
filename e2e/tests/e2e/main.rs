//! Every test on real processes, in one binary so that it is linked once.

mod client;
