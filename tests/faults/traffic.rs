//! Statistics and traces, against a program whose traffic is known.

use std::time::Duration;

use oxshmem::{Cmp, Result, World};
use serde_json::Value;

use crate::common::{Launch, pattern};
use crate::launches;

/// PE `p` makes `p + 3` puts, 2 gets and 2 atomics to its right, and PE 0 keeps the others waiting.
fn known_traffic(world: &World<'_>) -> Result<()> {
    let (block, signal, count) =
        (world.alloc::<u8>(1024)?, world.atomic(0u64)?, world.atomic(5u32)?);
    let (ctx, me, right) = (world.ctx()?, world.pe(), world.ring(1));
    for _ in 0..=me {
        ctx.put(&block, &pattern(0, 1024)[..], right)?;
    }
    ctx.put_value(&block, 3, 9, right)?;
    ctx.quiet()?;
    assert_eq!(ctx.get_value(&block, 3, right)?, 9);
    ctx.put_signal(block.view(..1023), &pattern(me, 1023)[..], &signal, 1, right)?;
    ctx.atomic_add(&count, 2, right)?;
    ctx.quiet()?;
    assert_eq!(ctx.atomic_fetch_inc(&count, right)?, 7);
    let mut back = [0; 1023];
    ctx.get(&mut back, block.view(..1023), right)?;
    assert_eq!(back[..], pattern(me, 1023));
    signal.wait_until(Cmp::Eq, 1)?;
    assert_eq!(block.view(..).peer_ptr(right).is_some(), world.is_on_node(right));
    world.barrier()?;
    if me == 0 {
        std::thread::sleep(Duration::from_millis(600));
    }
    Ok(())
}

fn file(name: &str) -> String {
    format!("{}/{name}.json", env!("CARGO_TARGET_TMPDIR"))
}

fn check_table(stderr: &str, nodes: bool) {
    for pe in 0..3 {
        let is_row = |row: &Vec<&str>| row.len() == 12 && row[0] == pe.to_string();
        let row = stderr.lines().map(|line| line.split_whitespace().collect()).find(is_row);
        let row = row.unwrap_or_else(|| panic!("{stderr}"));
        let (puts, put) = ((pe + 3).to_string(), (pe + 2).to_string());
        assert_eq!(row[1..8], [&*puts, &put, "KiB", "2", "1", "KiB", "2"], "{stderr}");
        if pe == 2 {
            assert_eq!(row[8], if nodes { "9" } else { "0" }, "{stderr}");
            assert!(row[10].parse::<f64>().unwrap() > 0.1, "{stderr}");
        }
    }
}

fn check_trace(text: &str) {
    let events: Vec<Value> = serde_json::from_str(text).unwrap();
    for pe in 0..3 {
        let mine = || events.iter().filter(|event| event["pid"] == pe);
        let count = |name: &str| mine().filter(|event| event["name"] == name).count();
        assert_eq!(["put", "put_signal", "get", "atomic"].map(count), [pe + 2, 1, 2, 2]);
        assert!(mine().any(|event| event["args"]["name"] == format!("PE {pe}")));
        let signal = mine().find(|event| event["name"] == "put_signal").unwrap();
        assert!(
            signal["args"]["pe"] == (pe + 1) % 3 && signal["args"]["bytes"] == 1023,
            "{signal}"
        );
    }
    // A viewer drops a span that partly overlaps another of its thread.
    let nanos = |event: &Value, key: &str| (event[key].as_f64().unwrap() * 1e3).round() as u64;
    let spans = || {
        let all = events.iter().filter(|event| event["ph"] == "X");
        all.map(|event| {
            (&event["tid"], nanos(event, "ts"), nanos(event, "ts") + nanos(event, "dur"))
        })
    };
    for (thread, start, end) in spans() {
        assert!(
            !spans().any(|other| other.0 == thread
                && start < other.1
                && other.1 < end
                && end < other.2)
        );
    }
    let is_long = |event: &&Value| event["pid"] == 1 && event["dur"].as_f64() > Some(1e5);
    let last = events.iter().rfind(is_long).unwrap();
    assert!(last["name"].as_str().unwrap().starts_with("wait for"), "{last}");
}

#[test]
fn the_table_and_the_trace_hold_exactly_what_was_done() {
    let trace = file("known");
    for (route, launch) in launches(3).into_iter().take(3).enumerate() {
        launch.env("OXSHMEM_STATS", "1").env("OXSHMEM_TRACE", &trace).inspect(
            || oxshmem::run(known_traffic).unwrap(),
            |outcome| {
                assert!(outcome.succeeded(), "{outcome}");
                check_table(&outcome.stderr, route > 0);
                check_trace(&std::fs::read_to_string(&trace).unwrap());
            },
        );
    }
}

#[test]
fn a_job_that_fails_leaves_its_trace_so_far() {
    let trace = file("failed");
    let body =
        |world: &World<'_>| known_traffic(world).map(|()| world.barrier().map(|()| world.exit(2)));
    Launch::mapped(3).env("OXSHMEM_TRACE", &trace).inspect(
        || drop(oxshmem::run(body)),
        |_| check_trace(&(std::fs::read_to_string(&trace).unwrap() + "]")),
    );
}

#[test]
fn a_trace_that_cannot_be_written_is_refused_at_the_start() {
    for launch in launches(2).into_iter().take(2) {
        launch.env("OXSHMEM_TRACE", file("no/such/folder")).inspect(
            || oxshmem::run(|_| -> Result<()> { unreachable!() }).unwrap(),
            |outcome| outcome.assert_failed_with(&["OXSHMEM_TRACE"]),
        );
    }
}
