//! Jobs across test hosts that no MPI and no launcher helps. Each test makes hosts of its own, whose
//! network has no way out.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use oxshmem::{ErrorKind, Job, Result, World};
use oxshmem_harness::Outcome;

use crate::common::{Launch, assert_error, in_job};
use crate::ids::several_jobs;
use crate::{assert_whole, rank};

/// `command` on hosts with `slots`. The job is left to find their interface.
fn on_hosts(slots: &str, pes: usize, command: &[&str]) -> Launch {
    let hosts = [concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/test-hosts"), "--slots", slots];
    Launch::through(pes, [&hosts, command].concat()).env("OXSHMEM_INTERFACE", "")
}

/// Four PEs, of which PEs 1 and 2 share a host. It ends when all of them have.
fn four_pes() -> Launch {
    on_hosts("1,2,1", 4, &["bare-run", "-n", "4"]).env("OXSHMEM_SILENCE_SECONDS", "2")
}

fn near(world: &World<'_>) -> Vec<usize> {
    (0..world.pes()).filter(|pe| world.is_on_node(*pe)).collect()
}

fn shell(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn until_prints(script: &str) {
    while shell(script).is_empty() {
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
#[ignore = "makes network namespaces"]
fn ids_and_all_gathers_join_several_jobs_across_hosts() {
    on_hosts("2,1", 3, &["bare-run", "-n", "3"]).run(|| {
        let outer = Job::join().unwrap();
        assert_eq!(near(&outer), if outer.pe() < 2 { vec![0, 1] } else { vec![2] });
        several_jobs(&outer).unwrap();
    });
}

/// All ranks have the first host's name, boot id and files, and the last two share a network.
#[test]
#[ignore = "makes network namespaces"]
fn containers_of_one_host_join_as_a_node_for_each_network() {
    let enter =
        "exec nsenter --target $(cat /run/test-hosts/host$((RANK > 0 ? 2 : 1)).pid) --net \"$@\"";
    let launch = on_hosts("3,1,1", 3, &["bare-run", "-n", "3", "sh", "-c", enter, "sh"]);
    launch.env("OXSHMEM_ADDRESS", "host1").run(|| {
        let job = Job::join().unwrap();
        assert_eq!(near(&job), if job.pe() == 0 { vec![0] } else { vec![1, 2] });
        several_jobs(&job).unwrap();
    });
}

#[test]
#[ignore = "makes network namespaces"]
fn a_host_whose_own_name_is_loopback_is_found_on_the_chosen_interface() {
    let rename = "sed 's/.* host0/127.0.1.1 host0/' /etc/hosts >/dev/shm/names \
                  && mount --bind /dev/shm/names /etc/hosts && exec bare-run -n 3 \"$@\"";
    let launch = on_hosts("2,1", 3, &["sh", "-c", rename, "sh"]).env("OXSHMEM_INTERFACE", "eth0");
    in_job(&launch, |world| assert_whole(world, 3));
}

/// PE 0 and PE 1 wait for the others, while the last rank plays strangers at every port of their host.
#[test]
#[ignore = "makes network namespaces"]
fn strangers_neither_enter_nor_stop_a_job_that_is_forming() {
    let ports = || shell("on-host host0 ss -Hltn | sed -n 's/.* 0.0.0.0:\\([0-9]\\+\\) .*/\\1/p'");
    let body = || {
        let mut strangers = Vec::new();
        if rank() == 2 {
            // PE 1 has its rank once it has called PE 0's second port, which is above the directory's.
            until_prints(
                "on-host host0 ss -Htn state established sport gt 30000 and dport gt 30000",
            );
            let ports = ports();
            assert_eq!(ports.lines().count(), 2, "{ports}");
            for port in ports.lines() {
                for junk in [&b""[..], b"x", b"GET / HTTP/1.1\r\n\r\n", &[0; 4096], &[0xff; 4096]] {
                    strangers.push(TcpStream::connect(format!("host0:{port}")).unwrap());
                    let _ = strangers.last().unwrap().write_all(junk);
                }
            }
            assert_error(
                join_with("OXSHMEM_JOB", "a guess"),
                ErrorKind::Launch,
                &["another secret"],
            );
            assert_error(join_with("RANK", "1"), ErrorKind::Launch, &["as PE 1 already"]);
        }
        let job = Job::join().unwrap();
        assert_whole(&job, 3).unwrap();
        // The ports that libfabric listens on have an address.
        assert_eq!(ports(), "");
        let secret = std::env::var("OXSHMEM_JOB").unwrap();
        assert!(!shell("ps -eww -o args").contains(&secret));
    };
    on_hosts("2,1", 3, &["bare-run", "-n", "3"]).run(body);
}

/// Joins with one variable changed.
fn join_with(name: &str, value: &str) -> Result<Job> {
    // SAFETY: no other thread of this process reads the environment.
    let set = |value: &str| unsafe { std::env::set_var(name, value) };
    let before = std::env::var(name).unwrap();
    set(value);
    let joined = Job::join();
    set(&before);
    joined
}

/// Has `victim` call `fault`, while PE 0 makes atomics on it, PE 1 sleeps, and the rest wait in a barrier.
fn with_fault(
    launch: Launch,
    victim: usize,
    fault: impl FnOnce(&World<'_>),
    check: impl FnOnce(Outcome),
) {
    let body = |world: &World<'_>| {
        let (word, ctx) = (world.atomic(0u64)?, world.ctx()?);
        world.barrier()?;
        match world.pe() {
            pe if pe == victim => fault(world),
            0 => loop {
                ctx.atomic_fetch_inc(&word, victim)?;
            },
            1 => std::thread::sleep(Duration::MAX),
            _ => {}
        }
        world.barrier()
    };
    launch.timeout(Duration::from_secs(40)).inspect(|| oxshmem::run(body).unwrap(), check);
}

fn raise(signal: libc::c_int) {
    // SAFETY: it signals only this process.
    unsafe { libc::raise(signal) };
}

#[test]
#[ignore = "makes network namespaces"]
fn a_dead_pe_that_was_alone_on_its_host_ends_the_job() {
    with_fault(
        four_pes(),
        0,
        |_| raise(libc::SIGKILL),
        |end| end.assert_failed_with(&["PE 0 has died"]),
    );
    let leave_a_child = |_: &World<'_>| {
        // SAFETY: the child only sleeps, until the hosts end.
        unsafe {
            while libc::fork() == 0 {
                libc::pause();
            }
            libc::_exit(0)
        }
    };
    with_fault(four_pes(), 3, leave_a_child, |end| {
        end.assert_failed_with(&["PE 3 has died, or has exited"])
    });
}

/// On loopback, libfabric would go on calling the other hosts until the join's time-out.
#[test]
#[ignore = "makes network namespaces"]
fn a_pe_that_dies_while_libfabric_connects_ends_the_job() {
    let body = || {
        if rank() == 3 {
            std::thread::spawn(|| {
                until_prints("ss -Hltn src 127.0.0.1");
                std::thread::sleep(Duration::from_secs(1));
                raise(libc::SIGKILL);
            });
        }
        drop(Job::join().unwrap());
    };
    let launch = four_pes().env("FI_TCP_IFACE", "lo").timeout(Duration::from_secs(40));
    launch.inspect(body, |end| end.assert_failed_with(&["PE 3 has died"]));
}

#[test]
#[ignore = "makes network namespaces"]
fn a_host_that_falls_silent_ends_the_job_on_both_sides() {
    with_fault(
        four_pes(),
        3,
        // Its own link stays up, so that neither side's kernel reports anything.
        |_| drop(shell("nsenter --target 1 --net ip link set host2 nomaster")),
        |end| end.assert_failed_with(&["PE 3's host is down", "PE 0's host is down"]),
    );
}

#[test]
#[ignore = "makes network namespaces"]
#[cfg(feature = "mpi")]
fn libfabric_notices_a_death_that_mpirun_does_not_see() {
    let until_all_end =
        "\"$@\"; echo >>/run/ended; until [ $(wc -l </run/ended) = 4 ]; do sleep 0.1; done";
    let mpirun =
        ["mpirun", "-x", "OXSHMEM_TRANSPORT=fabric", "-n", "4", "sh", "-c", until_all_end, "sh"];
    let check = |end: Outcome| end.assert_failed_with(&["PE 3 has died"]);
    with_fault(on_hosts("1,2,1", 4, &mpirun), 3, |_| raise(libc::SIGKILL), check);
}

#[test]
#[ignore = "makes network namespaces"]
fn an_exit_reaches_every_host_with_its_status_and_is_no_death() {
    with_fault(
        four_pes(),
        2,
        |world| world.exit(0),
        |end| assert!(end.succeeded() && !end.stderr.contains("oxshmem"), "{end}"),
    );
}

#[test]
#[ignore = "makes network namespaces"]
fn a_pe_that_is_stopped_for_longer_than_the_silence_is_not_dead() {
    in_job(&four_pes(), |world| {
        if world.pe() == 3 {
            shell("kill -STOP $PPID; sleep 4; kill -CONT $PPID");
        }
        assert_whole(world, 4)
    });
}
