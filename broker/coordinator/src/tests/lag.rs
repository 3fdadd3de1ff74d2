//! How far groups are behind.

use ottla_wire::Offset;

use super::offsets::commit;
use super::world::*;
use crate::Lag;

fn lag(world: &mut World, end: i64) -> Lag {
    world.data_end = Offset(end);
    world.on(COORDINATOR, |node, cx| node.survey_ends(cx));
    world.release();
    world.nodes[0].lags(world.now.moment)[&("billing", TOPIC_ID)]
}

#[test]
fn lag_sums_the_partitions_ages_while_the_group_stands_still_and_is_zero_once_it_catches_up() {
    let mut world = World::new();
    world.call(9, &commit(0, 4));
    world.call(9, &commit(1, 10));
    for step in 0..100 {
        let (records, age) = (6 + 2 * step as i64, seconds(10 * step));
        assert_eq!(lag(&mut world, 10 + step as i64), Lag { records, age });
        world.pass(seconds(10));
    }
    for (committed, ages) in [(59, 250..=500), (109, 0..=0)] {
        world.call(9, &commit(0, committed));
        world.call(9, &commit(1, 500));
        let lag = lag(&mut world, 109);
        assert_eq!(lag.records, 109 - committed);
        assert!(ages.contains(&lag.age.as_secs()), "{lag:?}");
    }
}
