//! Topic and broker settings: names, types, defaults and checks.
