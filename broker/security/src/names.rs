//! Finding the names and prefixes in ACLs that match a resource.

use std::collections::BTreeMap;
use std::ops::Bound;

pub(crate) const WILDCARD: &str = "*";

/// The entries for `name`: its own, the wildcard's, and those of its prefixes.
pub(crate) fn matching<'a, T>(
    literal: Option<&'a BTreeMap<String, T>>,
    prefixed: Option<&'a BTreeMap<String, T>>,
    name: &str,
) -> impl Iterator<Item = &'a T> {
    let whole = [name, WILDCARD].map(|key| literal?.get(key));
    let by_prefix = prefixed.into_iter().flat_map(move |it| prefixes(it, name));
    whole.into_iter().flatten().chain(by_prefix)
}

/// The entry of every key that `name` starts with, without looking at most of the others.
fn prefixes<'a, T>(table: &'a BTreeMap<String, T>, name: &str) -> impl Iterator<Item = &'a T> {
    let mut bound = Bound::Included(name);
    std::iter::from_fn(move || {
        loop {
            let (key, entry) = table
                .range::<str, _>((Bound::Unbounded, bound))
                .next_back()?;
            let shared = key.bytes().zip(name.bytes()).take_while(|(a, b)| a == b);
            let shared = &name[..name.floor_char_boundary(shared.count())];
            if shared.len() == key.len() {
                bound = Bound::Excluded(shared);
                return Some(entry);
            }
            bound = Bound::Included(shared);
        }
    })
}
