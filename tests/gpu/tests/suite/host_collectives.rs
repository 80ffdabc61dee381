//! The host's collectives, locks, strided transfers and waits, on GPU memory.

#[path = "../../../collectives/model.rs"]
mod model;
#[path = "../../../collectives/on_heap.rs"]
mod on_heap;

use oxshmem::Op;
use oxshmem_gpu_tests::{Card, gpu_tests};

use crate::{SYNC, by_both_routes};

gpu_tests! {
    the_hosts_collectives_match_the_model,
    the_hosts_other_calls_work,
    the_hosts_calls_take_buffers_that_overlap,
    the_hosts_long_collectives_match_the_model,
}

fn the_hosts_collectives_match_the_model(card: Card) {
    by_both_routes(card, &SYNC, |pe| model::compare(pe.world, *pe.gpu, pe.sized(8, 40), 20));
}

fn the_hosts_calls_take_buffers_that_overlap(card: Card) {
    by_both_routes(card, &SYNC, |pe| {
        model::compare_overlaps(pe.world, *pe.gpu, false)?;
        on_heap::transfers_to_oneself_may_overlap(pe.world, *pe.gpu)
    });
}

fn the_hosts_long_collectives_match_the_model(card: Card) {
    by_both_routes(card, &SYNC, |pe| {
        model::compare_long(pe.world, &pe.gpu.alloc(400_000)?, 1_100_000)
    });
}

fn the_hosts_other_calls_work(card: Card) {
    by_both_routes(card, &SYNC, |pe| {
        on_heap::a_lock_guards_a_count(pe.world, *pe.gpu)?;
        on_heap::strided_transfers_keep_their_gaps(pe.world, *pe.gpu)?;
        on_heap::non_blocking_atomics_fetch(pe.world, *pe.gpu)?;
        on_heap::minima_and_maxima_follow_the_words_type(pe.world, *pe.gpu)?;
        on_heap::atomics_are_filled_read_and_reduced_in_bulk(pe.world, *pe.gpu)?;
        on_heap::many_words_are_tested_and_awaited(pe.world, *pe.gpu)?;
        for len in [3, 20_000] {
            let mut private = pe.gpu.buffer_from(&vec![pe.me + 1; len])?;
            pe.world.reduce_in_place(Op::Max, &mut private)?;
            assert!(private.to_vec()? == vec![pe.world.pes(); len]);
        }
        Ok(())
    });
}
