#![no_main]

ottla_fuzzers::fuzz!(requests);
