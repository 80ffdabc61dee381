//! What is particular to libfabric: other providers' modes, on a mock, and its failures.

use oxshmem::{Cmp, Result, World};
use oxshmem_harness::{Launch, Outcome, on_test_hosts};

use crate::{BULK, pass_round, pattern};

fn over_fabric(pes: usize) -> Launch {
    Launch::across(pes).env("OXSHMEM_TRANSPORT", "fabric")
}

/// Grows the heap under a live allocation, so that the next one spans chunks, and moves data of each
/// size that the transport treats differently: from the heap and from elsewhere, by RMA and by messages.
fn transfers(world: &World<'_>) -> Result<()> {
    let (ctx, arrived, right) = (world.ctx()?, world.atomic(0u64)?, world.ring(1));
    let (data, copy) = (world.alloc::<u64>(BULK)?, world.alloc::<u64>(BULK)?);
    for (round, len) in (1..).zip([1025, 8190, 8200, BULK]) {
        let words = |turn: usize, pe: usize| pattern(1000 * turn + pe, len);
        let (data, copy, mut back) = (data.view(..len), copy.view(BULK - len..), vec![0; len]);
        ctx.put(data, &words(0, world.pe())[..], right)?;
        ctx.quiet()?;
        ctx.get(&mut back[..], data, right)?;
        assert!(back == words(0, world.pe()));
        world.barrier()?;
        ctx.get(copy, data, right)?;
        assert!(copy.to_vec()? == words(0, world.pe()));
        world.barrier()?;
        ctx.put_signal(data, &words(1, world.pe())[..], &arrived, round, right)?;
        arrived.wait_until(Cmp::Eq, round)?;
        assert!(data.to_vec()? == words(1, world.ring(-1)));
        world.barrier()?;
    }
    Ok(())
}

#[track_caller]
fn assert_prints(outcome: &Outcome, words: &[&str]) {
    assert!(outcome.succeeded(), "{outcome}");
    assert!(words.iter().all(|word| outcome.stderr.contains(word)), "no {words:?} in {outcome}");
}

#[test]
fn the_modes_of_each_rdma_provider_are_kept_and_a_hosts_pes_share_its_cards() {
    for provider in ["verbs;ofi_rxm", "efa", "cxi"] {
        over_fabric(3).on_fabric_mock(provider).inspect(
            || oxshmem::run(transfers).unwrap(),
            |outcome| assert_prints(&outcome, &["closed card0; RMA yes", "closed card1; RMA yes"]),
        );
    }
}

#[test]
fn rxm_over_tcp_carries_everything_in_short_sends() {
    let launch = over_fabric(3).env("FI_PROVIDER", "tcp;ofi_rxm");
    launch.run(|| oxshmem::run(transfers).unwrap());
}

#[test]
fn a_chunk_that_cannot_be_registered_is_reached_by_messages() {
    over_fabric(2).on_fabric_mock("cxi").env("MOCK_LOCKED", (5 << 20).to_string()).inspect(
        || oxshmem::run(transfers).unwrap(),
        |outcome| assert_prints(&outcome, &["without RMA", "ulimit -l", "RMA yes"]),
    );
}

#[test]
fn a_lost_message_ends_the_job() {
    let body = |world: &World<'_>| {
        let (ctx, data, signal) = (world.ctx()?, world.alloc::<u8>(1)?, world.atomic(0u64)?);
        for round in (0..200).filter(|_| world.pe() == 0) {
            ctx.put_signal(&data, &[1][..], &signal, round, 1)?;
        }
        world.barrier()
    };
    over_fabric(2).on_fabric_mock("cxi").env("MOCK_LOST", "50").inspect(
        || oxshmem::run(body).unwrap(),
        |outcome| outcome.assert_failed_with(&["a message from PE 0 was lost"]),
    );
}

#[test]
fn what_libfabric_lacks_is_named() {
    let cases = [
        (over_fabric(2).env("FI_PROVIDER", "pigeons"), "FI_PROVIDER=\"pigeons\""),
        (over_fabric(2).env("OXSHMEM_GPU_RDMA", "1"), "OXSHMEM_GPU_RDMA"),
        (over_fabric(2).on_fabric_mock("efa").env("MOCK_FABRIC_MINOR", "8"), "1.8 is too old"),
    ];
    for (launch, words) in cases {
        launch
            .inspect(|| oxshmem::run(pass_round).unwrap(), |end| end.assert_failed_with(&[words]));
    }
}

#[test]
fn an_interface_that_joins_no_hosts_is_named() {
    if !on_test_hosts() {
        return eprintln!("SKIPPED: it needs scripts/test-hosts");
    }
    let launch = over_fabric(2).env("OXSHMEM_INTERFACE", "").env("FI_TCP_IFACE", "lo");
    launch.env("OXSHMEM_JOIN_SECONDS", "3").inspect(
        || oxshmem::run(pass_round).unwrap(),
        |outcome| outcome.assert_failed_with(&["on lo has not reached PE", "OXSHMEM_INTERFACE"]),
    );
}

#[test]
fn loading_libfabric_leaves_the_programs_signal_handlers() {
    let handlers = || {
        [libc::SIGINT, libc::SIGTERM].map(|signal| {
            // SAFETY: it only reads the action.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                action.sa_sigaction
            }
        })
    };
    over_fabric(2).run(|| {
        let before = handlers();
        oxshmem::run(|world| pass_round(world).map(|()| assert_eq!(handlers(), before))).unwrap();
    });
}
