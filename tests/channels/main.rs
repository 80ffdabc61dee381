//! Channels, by every route.

#[path = "../common/mod.rs"]
mod common;
mod examples;

use std::iter::from_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use common::{Launch, assert_error, by_every_route, in_job, pattern};
use oxshmem::{ErrorKind, Op, Result, World};

/// The PEs that `from` sends to, in order.
fn targets(from: usize, count: usize, pes: usize) -> impl Iterator<Item = usize> {
    let mut rng = fastrand::Rng::with_seed(from as u64);
    // The second half goes to one PE, which then falls behind.
    (0..count).map(move |index| if index < count / 2 { rng.usize(..pes) } else { pes - 1 })
}

/// By sender, the numbers of the items that `me` is to get.
fn expected(me: usize, count: usize, pes: usize) -> Vec<Vec<u32>> {
    let mine = |(index, pe)| (pe == me).then_some(index);
    (0..pes).map(|from| (0..).zip(targets(from, count, pes)).filter_map(mine).collect()).collect()
}

fn items_arrive_once_and_in_order(world: &World<'_>) -> Result<()> {
    let (me, pes) = (world.pe(), world.pes());
    let mut channel = world.channel::<u32>("numbers")?;
    // No barrier parts the exchanges, and the longest goes round every ring.
    for (round, count) in [300_000, 0, 1, 5000, 7].into_iter().cycle().take(7).enumerate() {
        let (mut got, mut items) = (vec![Vec::new(); pes], (0u32..).zip(targets(me, count, pes)));
        if (me + round) % 2 == 0 {
            channel.exchange(
                |sender| {
                    items.by_ref().take(3).try_for_each(|(item, pe)| sender.send(&item, pe))?;
                    sender.send_each(items.by_ref().take(count * 2 / 3))?;
                    items.try_for_each(|(item, pe)| sender.send(&item, pe))
                },
                |item, arrival| {
                    got[arrival.from()].push(*item);
                    Ok(())
                },
            )?;
        } else {
            for delivery in channel.deliver(items)? {
                let (item, from) = delivery?;
                got[from].push(item);
            }
        }
        assert!(got == expected(me, count, pes), "round {round}");
    }
    Ok(())
}

fn slices_of_any_length_arrive_whole(world: &World<'_>) -> Result<()> {
    let (me, pes) = (world.pe(), world.pes());
    let lengths = || (0..40).chain(16_300..16_330).chain([32_632, 1_200_001, 3]);
    let from = |pe| lengths().map(move |len| pattern(pe + len, len));
    let items = || from(me).flat_map(|item| (0..pes).map(move |pe| (item.clone(), pe)));
    let mut channel = world.channel::<[u8]>("slices")?;
    let mut got = vec![Vec::new(); pes];
    channel.exchange(
        |sender| {
            let mut items = items();
            items.by_ref().take(50).try_for_each(|(item, pe)| sender.send(&item, pe))?;
            sender.send_each(items)
        },
        |item, arrival| {
            got[arrival.from()].push(item.to_vec());
            Ok(())
        },
    )?;
    assert!((0..pes).all(|pe| got[pe].drain(..).eq(from(pe))));
    for delivery in channel.deliver(items())? {
        let (item, from) = delivery?;
        got[from].push(item);
    }
    assert!((0..pes).all(|pe| got[pe].drain(..).eq(from(pe))));

    let wide = (0..2000).map(|len| (vec![len as u128; len % 9], len % pes));
    let mut sums = vec![0u128; 2000];
    world.channel::<[u128]>("wide")?.ask(&mut sums, wide, |terms| terms.iter().sum())?;
    assert!(sums.into_iter().eq((0..2000).map(|len| len * (len % 9))));
    Ok(())
}

fn the_end_waits_for_what_handlers_send(world: &World<'_>) -> Result<()> {
    let (me, pes) = (world.pe(), world.pes());
    let mut channel = world.channel::<[u64; 2]>("tree")?;
    // One item that is passed on again and again, and then a tree that outgrows every buffer.
    for (depth, children, nodes) in [(30, 1, 31), (17, 2, (1 << 18) - 1)] {
        let mut handled = 0;
        channel.exchange(
            |sender| if me == 0 { sender.send(&[depth, 1], pes - 1) } else { Ok(()) },
            |&[depth, id], arrival| {
                handled += 1;
                let ids = (0..children).filter(|_| depth > 0).map(|child| id * 3 + child + 1);
                ids.into_iter().try_for_each(|id| arrival.send(&[depth - 1, id], id as usize % pes))
            },
        )?;
        assert_eq!(world.reduce(Op::Sum, handled)?, nodes);
    }
    Ok(())
}

fn replies_come_in_the_order_of_their_requests(world: &World<'_>) -> Result<()> {
    let (me, pes) = (world.pe(), world.pes());
    let mut channel = world.channel::<u32>("questions")?;
    let count = 60_000 * me;
    let requests = || (0u32..).zip(targets(me, count, pes));
    let mut replies = vec![[0; 3]; count];
    channel.ask(&mut replies, requests(), |request| [*request, me as u32, 7])?;
    assert!(replies.into_iter().eq(requests().map(|(request, pe)| [request, pe as u32, 7])));

    let mut long = vec![[[0u64; 1024]; 3]; pes];
    channel.ask(&mut long, (0..pes).map(|pe| (1, pe)), |_| [[me as u64; 1024]; 3])?;
    assert!(long.into_iter().eq((0..pes).map(|pe| [[pe as u64; 1024]; 3])));
    Ok(())
}

fn threads_send_at_once(world: &World<'_>) -> Result<()> {
    const COUNT: u32 = 40_000;
    let pes = world.pes();
    let mut next = vec![[0; 3]; pes];
    world.channel::<[u32; 2]>("threads")?.exchange(
        |sender| {
            std::thread::scope(|scope| {
                let threads = [0, 1, 2].map(|thread| {
                    let mut sender = sender.clone();
                    let mut items = (0..COUNT).flat_map(|n| (0..pes).map(move |pe| (n, pe)));
                    scope.spawn(move || items.try_for_each(|(n, pe)| sender.send(&[thread, n], pe)))
                });
                threads.into_iter().try_for_each(|thread| thread.join().unwrap())
            })
        },
        |&[thread, number], arrival| {
            let next = &mut next[arrival.from()][thread as usize];
            assert_eq!(number, std::mem::replace(next, number + 1));
            Ok(())
        },
    )?;
    assert_eq!(next, vec![[COUNT; 3]; pes]);
    Ok(())
}

fn a_flush_sends_a_lone_item(world: &World<'_>) -> Result<()> {
    let handled = AtomicUsize::new(0);
    world.channel::<u8>("lone")?.exchange(
        |sender| {
            sender.send(&1, world.ring(2))?;
            while handled.load(Relaxed) == 0 {
                sender.flush()?;
                std::thread::yield_now();
            }
            Ok(())
        },
        |_, _| {
            handled.store(1, Relaxed);
            Ok(())
        },
    )
}

#[test]
fn every_kind_of_exchange_delivers_all_its_items() {
    let body = |world: &World<'_>| {
        items_arrive_once_and_in_order(world)?;
        slices_of_any_length_arrive_whole(world)?;
        the_end_waits_for_what_handlers_send(world)?;
        replies_come_in_the_order_of_their_requests(world)?;
        threads_send_at_once(world)?;
        a_flush_sends_a_lone_item(world)
    };
    in_job(&Launch::mapped(1), body);
    // One of these routes has nodes of different sizes.
    by_every_route(3, body);
}

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    1024 * line.trim_end_matches("kB").trim().parse::<usize>().unwrap()
}

/// PE 0 sends 48 MiB to PE 2, whose handler passes it on to PE 1, which at first takes nothing.
#[test]
fn a_slow_handler_holds_up_the_sender_behind_another_handler() {
    by_every_route(3, |world| {
        let mut channel = world.channel::<[u64; 512]>("relay")?;
        let (me, before, mut handled) = (world.pe(), resident_bytes(), 0);
        channel.exchange(
            |sender| (0..12 << 10).filter(|_| me == 0).try_for_each(|_| sender.send(&[1; 512], 2)),
            |item, arrival| {
                handled += 1;
                if (me, handled) == (1, 1) {
                    std::thread::sleep(Duration::from_millis(700));
                }
                if me == 2 { arrival.send(item, 1) } else { Ok(()) }
            },
        )?;
        assert_eq!(handled, if me == 0 { 0 } else { 12 << 10 });
        let grown = resident_bytes() - before;
        assert!(grown < 16 << 20, "PE {me} has grown by {grown} bytes");
        Ok(())
    });
}

#[test]
fn misuse_is_an_error_that_says_what_to_change() {
    in_job(&Launch::mapped(2), |world| {
        let me = world.pe();
        let differing = match me {
            0 => world.channel::<u32>("a").map(drop),
            _ => world.channel::<[u32]>("a").map(drop),
        };
        assert_error(differing, ErrorKind::Mismatch, &["items of 4 bytes", "slices of 4-byte"]);

        // A refused item changes nothing.
        let (mut channel, mut total) = (world.channel::<u32>("b")?, 0);
        channel.exchange(
            |sender| {
                assert_error(sender.send(&1, 2), ErrorKind::InvalidPe, &["no PE 2"]);
                let refused = sender.send_each([(10, 1 - me), (20, 1 - me), (1, 2), (1, me)]);
                assert_error(refused, ErrorKind::InvalidPe, &["no PE 2"]);
                let items = [100, 200].into_iter().chain(from_fn(|| resume_unwind(Box::new(()))));
                let send = AssertUnwindSafe(|| sender.send_each(items.map(|item| (item, me))));
                assert!(catch_unwind(send).is_err());
                sender.send(&5, 1 - me)
            },
            |item, arrival| {
                assert_error(arrival.send(item, 9), ErrorKind::InvalidPe, &["no PE 9"]);
                total += item;
                Ok(())
            },
        )?;
        assert_eq!(total, 335);
        for (count, words) in [(1, "has 1 items"), (3, "more than 2")] {
            let asked = channel.ask(&mut [0u8; 2], vec![(0, 0); count], |_| 0);
            assert_error(asked, ErrorKind::OutOfBounds, &["2 results", words]);
        }

        let mixed = match me {
            0 => channel.ask(&mut [0u16], [(1, 1)], |_| 0),
            _ => channel.exchange(|sender| sender.send(&1, 0).and(sender.flush()), |_, _| Ok(())),
        };
        assert_error(mixed, ErrorKind::Mismatch, &["\"b\"", "replies of 2 bytes", "`exchange`"]);
        let again = channel.exchange(|_| Ok(()), |_, _| Ok(()));
        assert_error(again, ErrorKind::InvalidArgument, &["\"b\" cannot be used"]);

        let mut channel = world.channel::<u32>("c")?;
        std::mem::forget(channel.deliver([(1, 0)])?);
        assert_error(channel.deliver([(1, 0)]), ErrorKind::InvalidArgument, &["dropped iterator"]);
        Ok(())
    });
}

#[test]
fn a_stall_report_names_the_channel() {
    let body = |world: &World<'_>| {
        let mut channel = world.channel::<u64>("edges")?;
        let send = |sender: &mut oxshmem::Sender<'_, u64>| match world.pe() {
            0 => world.barrier(),
            1 => (0..).try_for_each(|item| sender.send(&item, 0)),
            _ => Ok(()),
        };
        channel.exchange(send, |_, _| Ok(()))
    };
    let at = format!("\"edges\" (at {}:{}:", file!(), line!() - 2);
    let launch = Launch::mapped(3).env("OXSHMEM_STALL_SECONDS", "1.5");
    launch.env("OXSHMEM_STALL_FATAL", "1").inspect(
        || oxshmem::run(body).unwrap(),
        |outcome| {
            outcome.assert_failed_with(&[
                &format!("room to send to PE 0 on the channel {at}"),
                &format!("every PE to end its exchange on the channel {at}"),
            ]);
        },
    );
}
