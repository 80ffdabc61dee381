//! Jobs of threads on loopback, with strangers at the directory's door.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use oxshmem_core::settings::Settings;
use oxshmem_core::{ErrorKind, Result};
use oxshmem_proxy::{Bootstrap, Control, Network};

use super::id::UniqueId;
use super::joining::join;
use super::link::{Fault, Link};
use super::meeting::{FirstHost, Meeting};
use super::network::TcpNetwork;
use super::secret::Secret;
use super::socket::{Address, Scope};

fn settings(seconds: f64) -> Settings {
    Settings { join_seconds: Some(Duration::from_secs_f64(seconds)), ..Settings::default() }
}

fn new_id() -> UniqueId {
    UniqueId::on_loopback(&settings(100.0)).unwrap()
}

fn enter(id: &UniqueId, rank: usize, size: usize) -> Result<TcpNetwork> {
    join(&Meeting::Id(id.clone(), None), rank, size, &settings(100.0))
}

/// Runs `body` for each rank on a thread of its own, the last rank first.
fn each<T: Send>(size: usize, body: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let body = &body;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..size).rev().map(|rank| scope.spawn(move || body(rank))).collect();
        threads.into_iter().rev().map(|thread| thread.join().unwrap()).collect()
    })
}

fn eventually<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(100));
        thread::sleep(Duration::from_millis(2));
    }
}

fn refusal(outcome: Result<TcpNetwork>) -> String {
    let error = outcome.err().expect("it is refused");
    assert_eq!(error.kind(), ErrorKind::Launch, "{error}");
    error.to_string()
}

/// `HARNESS_PES` asks for a larger job, given the descriptors for it.
#[test]
fn a_tree_of_several_levels_gathers_and_delivers_in_order_before_it_closes() {
    let (id, size) =
        (new_id(), std::env::var("HARNESS_PES").map_or(70, |pes| pes.parse().unwrap()));
    each(size, |rank| {
        let network = enter(&id, rank, size).unwrap();
        let expected: Vec<u8> = (0..size as u16).flat_map(u16::to_le_bytes).collect();
        assert_eq!(network.allgather(&(rank as u16).to_le_bytes()).unwrap(), expected);
        let mut control = network.open_control().unwrap();
        assert!(control.watchers().len() <= 33);
        let messages = [vec![1], vec![], vec![2; if rank == 2 { 100_000 } else { 9 }]];
        messages
            .iter()
            .for_each(|message| control.send((rank + 7) % size, message.clone()).unwrap());
        let mut got = Vec::new();
        eventually(|| {
            got.extend(control.receive().unwrap().map(|(pe, message)| (pe, message.len())));
            control.close().unwrap().then_some(())
        });
        let from = (rank + size - 7) % size;
        assert_eq!(got, [(from, 1), (from, 0), (from, if from == 2 { 100_000 } else { 9 })]);
        assert_eq!(control.lost(), None);
    });
}

#[test]
fn the_end_of_a_link_is_a_death_unless_the_job_has_finished() {
    for finishes in [false, true] {
        let id = new_id();
        let mut controls: Vec<Box<dyn Control>> = each(2, |rank| {
            let mut control = enter(&id, rank, 2).unwrap().open_control().unwrap();
            eventually(|| (!finishes || control.close().unwrap()).then_some(()));
            control
        });
        controls[1].send(0, vec![7]).unwrap();
        controls.pop();
        assert_eq!(eventually(|| controls[0].receive().unwrap()), (1, vec![7]));
        if finishes {
            thread::sleep(Duration::from_millis(50));
            assert_eq!(controls[0].lost(), None);
        } else {
            assert!(eventually(|| controls[0].lost()).to_string().contains("PE 1 has died"));
        }
    }
}

#[test]
fn strangers_and_second_claims_are_turned_away_and_the_job_forms() {
    let id = new_id();
    let door = id.address.candidates()[0];
    let knock = || TcpStream::connect(door).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    // More than the gate keeps.
    let mut strangers: Vec<TcpStream> = (0..150).map(|_| knock()).collect();
    for len in [1, 16, 19, 20, 36, 5000] {
        for junk in [vec![0; len], vec![0xff; len], (0..len).map(|_| random.u8(..)).collect()] {
            strangers.push(knock());
            let _ = strangers.last().unwrap().write_all(&junk);
        }
    }
    let mut forged = id.to_bytes();
    forged[5] ^= 1;
    assert!(refusal(enter(&UniqueId::from_bytes(&forged).unwrap(), 1, 3)).contains("another id"));

    thread::scope(|scope| {
        let (done, first) = std::sync::mpsc::channel();
        let twins = [done.clone(), done].map(|done| {
            let id = &id;
            scope.spawn(move || enter(id, 1, 3).map_err(|why| done.send(why).unwrap()).is_ok())
        });
        assert!(first.recv().unwrap().to_string().contains("has joined as PE 1 already"));
        assert!(refusal(enter(&id, 2, 4)).contains("the job has 3 PEs"));
        each(2, |index| drop(enter(&id, 2 * index, 3).unwrap()));
        assert_eq!(
            twins.map(|twin| twin.join().unwrap()).iter().filter(|joined| **joined).count(),
            1
        );
    });
    assert!(refusal(enter(&id, 0, 1)).contains("an id serves one job"));
}

#[test]
fn an_absent_pe_is_named_to_all_the_others() {
    let id = new_id();
    let join = |rank| {
        join(
            &Meeting::Id(id.clone(), None),
            rank,
            3,
            &settings(if rank == 0 { 3.0 } else { 100.0 }),
        )
    };
    for why in each(2, |rank| refusal(join(rank))) {
        assert!(why.contains("PEs [2] did not join"), "{why}");
    }
}

#[test]
fn a_job_at_a_host_has_one_first_pe() {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    let secret = oxshmem_core::system::random_token().unwrap();
    let meeting = Meeting::Host(FirstHost {
        host: "localhost".into(),
        port: Some(port),
        job: String::new(),
        secret,
    });
    let enter = |rank| join(&meeting, rank, 2, &settings(100.0));
    thread::scope(|scope| {
        scope.spawn(|| enter(0).unwrap());
        eventually(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok());
        assert!(refusal(enter(0)).contains("has joined as PE 0 already"));
        enter(1).unwrap();
    });
}

#[test]
fn a_caller_tells_another_program_nothing_and_what_it_tells_a_listener_serves_no_eavesdropper() {
    let secret = Secret::random().unwrap();
    let between = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let call = || Link::call(between.local_addr().unwrap(), &secret, &"in the clear").unwrap();

    let (mut caller, (mut other, _)) = (call(), between.accept().unwrap());
    other.write_all(b"220 ready\r\n").unwrap();
    assert!(matches!(eventually(|| caller.receive().err()), Fault::Foreign));
    drop(caller);
    assert_eq!(other.read(&mut [0]).unwrap_or(0), 0);

    let listener = Scope::only(Ipv4Addr::LOCALHOST).listen(0).unwrap();
    let open = || {
        let mut stream = TcpStream::connect(listener.address.candidates()[0]).unwrap();
        let link = Link::greet(eventually(|| listener.accept().ok()), &secret).unwrap();
        let mut greeting = [0; 32];
        stream.read_exact(&mut greeting).unwrap();
        (stream, link, greeting)
    };
    let (mut caller, (mut tap, _), (mut onward, mut first, greeting)) =
        (call(), between.accept().unwrap(), open());
    tap.write_all(&greeting).unwrap();
    eventually(|| caller.receive().ok().filter(|_| caller.is_greeted()));
    drop(caller);
    let mut recorded = Vec::new();
    tap.read_to_end(&mut recorded).unwrap();
    assert!(!String::from_utf8_lossy(&recorded).contains("clear"));
    onward.write_all(&recorded).unwrap();
    assert_eq!(eventually(|| first.receive().unwrap()), b"\"in the clear\"");
    let (mut replay, mut second, _) = open();
    replay.write_all(&recorded).unwrap();
    assert!(matches!(eventually(|| second.receive().err()), Fault::WrongSecret));
}

#[test]
fn an_id_survives_as_bytes_and_text_and_no_bytes_panic_its_reader() {
    let mut id = new_id();
    let many: Vec<SocketAddr> =
        ["10.0.0.1:1", "[fd00::1]:1"].repeat(9).iter().map(|ip| ip.parse().unwrap()).collect();
    id.address = Address { ips: many.iter().map(SocketAddr::ip).collect(), port: 7 };
    let read: UniqueId = format!(" {}\r\n", id.to_string().to_uppercase()).parse().unwrap();
    assert_eq!((&read.address.ips[..9], read.address.port), (&id.address.ips[..9], 7));
    assert_eq!((read.to_bytes(), &read.to_bytes()[120..]), (id.to_bytes(), &[0; 8][..]));
    assert!(!format!("{id:?}").contains(&id.to_string()[8..16]));
    for bad in [&[0; 128][..], &id.to_bytes()[..127], &[]] {
        assert_eq!(UniqueId::from_bytes(bad).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    assert!("é".repeat(128).parse::<UniqueId>().is_err());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut bytes = id.to_bytes();
        bytes[random.usize(..128)] = random.u8(..);
        assert!(UniqueId::from_bytes(&bytes).ok().is_none_or(|read| !read.address.ips.is_empty()));
    }
}
