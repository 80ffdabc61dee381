//! Long collectives across nodes, by each transport, and on teams whose ranks mix the nodes.

use oxshmem::Op;

use crate::common::{Launch, in_job};
use crate::model;

/// More than a window of the workspace.
const LONG: usize = 1_100_000;

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn two_lone_pes_match_the_model_by_each_transport() {
    for transport in ["auto", "fabric"] {
        in_job(&Launch::nodes(2, 1).env("OXSHMEM_TRANSPORT", transport), |world| {
            let array = world.alloc(LONG / 3)?;
            [40_000, 200_000, LONG]
                .into_iter()
                .try_for_each(|bytes| model::compare_long(world, &array, bytes))
        });
    }
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn uneven_nodes_in_round_robin_match_the_model() {
    in_job(&Launch::nodes(8, 3), |world| {
        let (team, array) = (world.split(0, world.pe() % 3)?, world.alloc(LONG / 3)?);
        [1_000, 20_000, 150_000]
            .into_iter()
            .try_for_each(|bytes| model::compare_long(&team, &array, bytes))
    });
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn nodes_of_two_match_the_model_over_several_windows() {
    in_job(&Launch::nodes(4, 2), |world| model::compare_long(world, &world.alloc(LONG / 3)?, LONG));
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn a_broadcast_passes_down_a_chain_and_a_sum_is_halved_twice() {
    const LEN: usize = 5 << 20;
    in_job(&Launch::nodes(5, 1), |world| {
        let array = world.alloc::<u8>(LEN)?;
        let [mine, roots] =
            [world.pe(), 3].map(|pe| crate::common::pattern(pe, 4099).repeat(LEN / 4099 + 1));
        array.view(..).copy_from(&mine[..LEN])?;
        world.broadcast_in_place(&array, 3)?;
        assert!(array.to_vec()? == roots[..LEN]);
        // Five copies of a value leave it as it is.
        let mut private = roots[..LONG * 2].to_vec();
        world.reduce_in_place(Op::Xor, &mut private)?;
        assert!(private == roots[..LONG * 2]);
        Ok(())
    });
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn a_root_may_broadcast_from_an_address_of_its_own() {
    in_job(&Launch::nodes(4, 2), |world| {
        let (array, sent) = (world.alloc::<u8>(2 * LONG)?, crate::common::pattern(1, LONG));
        let (from, to) = (array.view(..LONG), array.view(LONG..));
        if world.pe() == 1 {
            from.copy_from(&sent)?;
        }
        world.broadcast_in_place(if world.pe() == 1 { from } else { to }, 1)?;
        let mut want = [vec![0; LONG], sent];
        want.rotate_left(usize::from(world.pe() == 1));
        assert!(array.to_vec()? == want.concat());
        Ok(())
    });
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs --features mpi")]
fn threads_that_want_the_workspace_at_once_both_finish() {
    in_job(&Launch::nodes(4, 2), |world| {
        let teams = [world.split(0, 0)?, world.split(0, world.pe() % 2)?];
        std::thread::scope(|scope| {
            for (index, team) in (1u64..).zip(&teams) {
                scope.spawn(move || {
                    for round in 0..5 {
                        let mut values = vec![index + round; 20_000];
                        team.reduce_in_place(Op::Sum, &mut values).unwrap();
                        assert!(values == vec![4 * (index + round); 20_000]);
                    }
                });
            }
        });
        Ok(())
    });
}
