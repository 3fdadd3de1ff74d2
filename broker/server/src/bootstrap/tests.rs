use ottla_wire::DiskId;

use super::*;

fn member(id: i32) -> Member {
    Member {
        node: NodeId(id),
        disk: DiskId(Uuid::from_u128(id as u128)),
    }
}

fn cluster(id: u128) -> Founding {
    Founding::new(ClusterId(Uuid::from_u128(id)), Roster::new())
}

fn willing(id: i32, seeds: &[i32]) -> Answer {
    Ok((
        member(id),
        Standing::Willing(seeds.iter().copied().collect()),
    ))
}

fn inside(id: i32, of: u128) -> Answer {
    Ok((member(id), Standing::Member(cluster(of))))
}

fn step(me: i32, seeds: &[i32], given: Option<u128>, answers: &[Answer]) -> Step {
    let seeds = seeds
        .iter()
        .map(|id| (NodeId(*id), Address::loopback(*id as u16)))
        .collect();
    let discovery = Discovery {
        seeds,
        cluster: given.map(|id| cluster(id).id()),
    };
    decide(
        member(me),
        &Address::loopback(me as u16),
        &discovery,
        answers,
    )
}

#[track_caller]
fn assert_waits(step: Step, reason: &str) {
    assert!(
        matches!(&step, Step::Wait(why) if why.contains(reason)),
        "{step:?}"
    );
}

const ALL: &[i32] = &[1, 2, 3];

#[test]
fn only_the_lowest_seed_founds_and_it_names_every_seeds_disk() {
    let founders = ALL
        .iter()
        .map(|id| (member(*id), format!("127.0.0.1:{id}")))
        .collect();
    assert_eq!(
        step(1, ALL, None, &[willing(2, ALL), willing(3, ALL)]),
        Step::Found(founders)
    );
    assert_waits(
        step(2, ALL, None, &[willing(1, ALL), willing(3, ALL)]),
        "seed 1 to found",
    );
    assert_waits(step(0, &[1], None, &[willing(1, &[1])]), "seed 1 to found");
}

#[test]
fn a_node_without_seeds_founds_a_cluster_of_one() {
    assert!(matches!(step(5, &[], None, &[]), Step::Found(founders) if founders.len() == 1));
}

#[test]
fn nothing_is_founded_while_a_seed_is_silent_disagrees_or_awaits_an_old_cluster() {
    let with = |third| step(1, ALL, None, &[willing(2, ALL), third]);
    assert_waits(with(Err("seed 3: refused".into())), "seed 3: refused");
    assert_waits(with(willing(3, &[3, 4])), "seed 3 lists other seeds");
    assert_waits(
        with(Ok((member(3), Standing::JoinsOnly))),
        "given a cluster id",
    );
}

#[test]
fn a_blank_node_joins_the_cluster_that_it_meets_unless_it_meets_two() {
    assert_eq!(
        step(1, ALL, None, &[Err(String::new()), inside(3, 7)]),
        Step::Join(cluster(7))
    );
    assert_waits(
        step(1, ALL, None, &[inside(2, 7), inside(3, 8)]),
        "two clusters",
    );
}

#[test]
fn a_node_that_is_given_a_cluster_id_joins_that_cluster_or_none() {
    assert_eq!(
        step(1, ALL, Some(8), &[inside(2, 7), inside(3, 8)]),
        Step::Join(cluster(8))
    );
    assert_waits(
        step(1, ALL, Some(8), &[inside(2, 7), willing(3, ALL)]),
        "waiting to join",
    );
    assert_waits(step(1, &[], Some(8), &[]), "waiting to join");
}

#[test]
fn a_standing_has_the_same_text_in_every_release() {
    let all = [
        Standing::Member(cluster(1)),
        Standing::Willing([1].into()),
        Standing::JoinsOnly,
    ];
    let text = concat!(
        r#"[{"member":{"id":"AAAAAAAAAAAAAAAAAAAAAQ","founders":[]}},"#,
        r#"{"willing":[1]},"joinsOnly"]"#
    );
    assert_eq!(serde_json::to_string(&all).unwrap(), text);
}
