use std::time::Duration;

use ottla_wire::NodeId;

use super::cluster::Cluster;
use crate::Store;
use crate::replica::LEASE;

fn other_than(id: i32) -> [i32; 2] {
    [id % 3 + 1, (id + 1) % 3 + 1]
}

#[tokio::test]
async fn committed_entries_survive_a_power_cut_on_every_member() {
    for size in [1, 3] {
        let mut cluster = Cluster::found(size).await;
        cluster.commit(b"a").await;
        for id in 1..=size {
            cluster.cut_power(id).await;
        }
        for id in 1..=size {
            cluster.start(id).await;
        }
        let leader = cluster.leader().await;
        assert_eq!(
            cluster.nodes[&leader].state, b"a",
            "confirmed before it had caught up"
        );
        cluster.commit(b"b").await;
        cluster.agree_on(b"ab").await;
    }
}

#[tokio::test]
async fn nodes_that_have_lost_the_leader_ask_each_other_without_dialling_again() {
    let mut cluster = Cluster::found(1).await;
    for learner in [2, 3] {
        cluster.new_disk(learner);
        cluster.start(learner).await;
    }
    cluster.commit(b"a").await;
    cluster.agree_on(b"a").await;
    let knows_all = |it: &Cluster| it.nodes[&2].status.members.len() == 3;
    cluster
        .until("the learners to know of each other", knows_all)
        .await;
    cluster.cut_power(1).await;
    cluster
        .nodes
        .get_mut(&2)
        .unwrap()
        .quorum
        .handle_refused(NodeId(1));
    cluster.run_for(Duration::from_secs(1)).await;
    cluster
        .until("a call to join", |it| it.dials(2, 3) > 0)
        .await;

    let before = cluster.dials(2, 3);
    cluster.run_for(Duration::from_secs(3)).await;
    assert!(cluster.dials(2, 3) <= before + 1);
    cluster.start(1).await;
    cluster.commit(b"b").await;
    cluster.agree_on(b"ab").await;
}

#[tokio::test]
async fn a_refused_connection_to_the_leader_ends_its_lease_and_another_is_elected() {
    let mut cluster = Cluster::found(3).await;
    cluster.commit(b"a").await;
    let dead = cluster.leader().await;
    cluster.cut_power(dead).await;
    for node in cluster.nodes.values_mut() {
        node.quorum.handle_refused(NodeId(dead));
        let event = node.quorum.next_event().await;
        assert!(
            matches!(event, crate::Event::Leadership(it) if it.leader.is_none()),
            "{event:?}"
        );
    }
    cluster.commit(b"b").await;
    cluster.agree_on(b"ab").await;
}

#[tokio::test]
async fn a_leader_that_restarts_unnoticed_ends_its_own_lease_by_campaigning() {
    let mut cluster = Cluster::found(3).await;
    cluster.commit(b"a").await;
    let is_noticed = |cluster: &Cluster| {
        let mut replicas = cluster.nodes.values().map(|it| it.quorum.callee().0);
        replicas.any(|replica| replica.refused_at.borrow().is_some())
    };
    // On a stalled machine the lease may have run out before the leader is back.
    let mut restarts = 0..10;
    while !is_noticed(&cluster) {
        assert!(restarts.next().is_some(), "the lease was always waited out");
        let leader = cluster.leader().await;
        cluster.cut_power(leader).await;
        cluster.start(leader).await;
        cluster.leader().await;
    }
    cluster.commit(b"b").await;
    cluster.agree_on(b"ab").await;
}

#[tokio::test]
async fn an_isolated_leader_withdraws_and_its_uncommitted_entries_vanish() {
    let mut cluster = Cluster::found(3).await;
    cluster.commit(b"a").await;
    let old = cluster.leader().await;
    cluster.isolate(old);
    cluster.propose(old, b"lost");
    cluster
        .until(
            "a new leader",
            |it| matches!(it.confirmed()[..], [new] if new != old),
        )
        .await;
    assert_eq!(cluster.nodes[&old].leadership.leader, None);
    cluster.heal();
    cluster.commit(b"b").await;
    cluster.agree_on(b"ab").await;
}

#[tokio::test]
async fn a_follower_that_was_cut_off_restarted_or_mistaken_does_not_unseat_the_leader() {
    let mut cluster = Cluster::found(3).await;
    cluster.commit(b"a").await;
    let leader = cluster.leader().await;
    let before = cluster.nodes[&leader].leadership;
    let [first, second] = other_than(leader);
    for follower in [first, second] {
        cluster.cut_power(follower).await;
        cluster.start(follower).await;
        cluster.agree_on(b"a").await;
    }
    cluster.nodes[&second].quorum.handle_refused(NodeId(leader));
    cluster.run_for(Duration::from_millis(500)).await;
    cluster.isolate(first);
    cluster.run_for(LEASE * 2).await;
    cluster.heal();
    cluster.commit(b"b").await;
    assert_eq!(cluster.nodes[&leader].leadership, before);
}

#[tokio::test]
async fn proposals_made_while_the_lease_has_lapsed_leave_no_hole() {
    let mut cluster = Cluster::found(2).await;
    let leader = cluster.leader().await;
    // With two voters nobody else can be elected, so the term outlasts the gap.
    cluster.isolate(leader);
    cluster.run_for(LEASE + Duration::from_millis(100)).await;
    cluster.propose(leader, b"a");
    cluster
        .until("the withdrawal", |it| it.confirmed().is_empty())
        .await;
    let term = cluster.nodes[&leader].leadership.term;
    cluster.heal();
    let next = cluster.leader().await;
    let same_term = cluster.nodes[&next].leadership.term == term;
    let expected: &[u8] = if same_term { b"a" } else { b"" };
    assert_eq!(cluster.nodes[&next].state, expected);
}

#[tokio::test]
async fn a_late_joiner_gets_a_snapshot_and_a_restart_begins_from_one() {
    let mut cluster = Cluster::found(1).await;
    let entries: Vec<u8> = (0..2500).map(|n| n as u8).collect();
    entries
        .chunks(1)
        .for_each(|entry| cluster.propose(1, entry));
    cluster.agree_on(&entries).await;
    let disk = cluster.disks[&1].1.clone();
    let purged = |_: &Cluster| disk.files().iter().any(|it| it.0 == "log" && it.1 < 20_000);
    cluster.until("the purge", purged).await;

    cluster.new_disk(2);
    cluster.start(2).await;
    cluster.agree_on(&entries).await;
    assert_eq!(cluster.nodes[&2].snapshots_installed, 1);
    for id in [1, 2] {
        cluster.cut_power(id).await;
        cluster.start(id).await;
    }
    cluster.agree_on(&entries).await;
}

#[tokio::test]
async fn voters_grow_and_shrink_and_the_leader_may_be_among_those_that_go() {
    let mut cluster = Cluster::found(1).await;
    for id in [2, 3] {
        cluster.new_disk(id);
        cluster.start(id).await;
    }
    cluster.commit(b"a").await;
    cluster.set_voters([1, 2, 3]).await;
    cluster.set_voters([3]).await;
    cluster.cut_power(1).await;
    cluster.commit(b"b").await;
    cluster.agree_on(b"ab").await;
}

#[tokio::test]
async fn leadership_is_handed_to_the_voter_that_is_named() {
    let mut cluster = Cluster::found(3).await;
    cluster.commit(b"a").await;
    let old = cluster.leader().await;
    let [_, heir] = other_than(old);
    cluster.nodes[&old].quorum.transfer(NodeId(heir));
    cluster
        .until("the heir", |it| it.confirmed() == [heir])
        .await;
}

#[tokio::test]
async fn a_wiped_voter_has_no_vote_until_it_is_given_one_again() {
    let mut cluster = Cluster::found(3).await;
    let leader = cluster.leader().await;
    let [wiped, behind] = other_than(leader);
    cluster.cut_power(behind).await;
    cluster.commit(b"a").await;
    cluster.cut_power(leader).await;
    cluster.cut_power(wiped).await;
    cluster.new_disk(wiped);
    cluster.start(wiped).await;
    cluster.start(behind).await;
    cluster.run_for(LEASE * 2).await;
    assert_eq!(
        cluster.confirmed(),
        [0; 0],
        "a log without the entry was elected"
    );

    cluster.start(leader).await;
    cluster.agree_on(b"a").await;
    cluster.set_voters([1, 2, 3]).await;
    let forgotten = |it: &Cluster| it.nodes.values().all(|node| node.status.members.len() == 3);
    cluster.until("the old disk forgotten", forgotten).await;
}

#[tokio::test]
async fn a_voter_that_returns_at_another_address_is_found_there() {
    let mut cluster = Cluster::found(3).await;
    for id in [1, 2, 3] {
        cluster.cut_power(id).await;
        cluster.addresses.insert(NodeId(id), format!("moved-{id}"));
        cluster.start(id).await;
        let listed = |it: &Cluster| {
            let members = it.nodes.values().flat_map(|node| &node.status.members);
            members
                .filter(|member| member.address == format!("moved-{id}"))
                .count()
                == 3
        };
        cluster.until("the new address", listed).await;
    }
    cluster.commit(b"a").await;
}

#[tokio::test]
async fn voters_from_before_a_rebuild_cannot_outvote_the_survivor_and_rejoin_as_learners() {
    let mut cluster = Cluster::found(3).await;
    cluster.commit(b"a").await;
    let leader = cluster.leader().await;
    let [survivor, other] = other_than(leader);
    cluster.cut_power(survivor).await;
    cluster.commit(b"lost").await;
    cluster.cut_power(leader).await;
    cluster.cut_power(other).await;

    let (member, disk) = &cluster.disks[&survivor];
    Store::rebuild(disk, *member, "!".into()).unwrap();
    cluster.start(survivor).await;
    cluster.commit(b"b").await;
    for id in [leader, other] {
        cluster.start(id).await;
    }
    for id in [leader, other] {
        cluster
            .until("the old voter stop", |it| it.nodes[&id].failure.is_some())
            .await;
        assert!(
            cluster.nodes[&id]
                .failure
                .as_ref()
                .unwrap()
                .contains("was rebuilt")
        );
    }
    for id in [leader, other] {
        cluster.cut_power(id).await;
        cluster.start(id).await;
    }
    cluster.agree_on(b"a!b").await;
    assert_eq!(
        cluster.nodes[&survivor].voters(),
        cluster.members([survivor])
    );
}
