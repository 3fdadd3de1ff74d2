#![no_main]

ottla_fuzzers::fuzz!(replication);
