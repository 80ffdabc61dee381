//! What it costs at least to reach a thread that sleeps: a datagram that it sends back.

use std::net::{Ipv4Addr, UdpSocket};

use crate::work::{after_pauses, micros, quantile, report};

/// Gives its port to `announce`, and sleeps on it between datagrams, until an empty one.
pub fn echo(announce: impl FnOnce(u16)) {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    announce(socket.local_addr().unwrap().port());
    let mut word = [0; 8];
    while let (8, from) = socket.recv_from(&mut word).unwrap() {
        socket.send_to(&word, from).unwrap();
    }
}

pub fn measure(port: u16) {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    socket.connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    socket.set_nonblocking(true).unwrap();
    let (mut count, mut answer) = (0u64, [0; 8]);
    let mut times = after_pauses(|| {
        count += 1;
        micros(|| {
            socket.send(&count.to_ne_bytes()).unwrap();
            while socket.recv(&mut answer).is_err() {}
            assert_eq!(answer, count.to_ne_bytes());
        })
    });
    socket.send(&[]).unwrap();
    report("UDP echo by a sleeping thread", quantile(&mut times, 0.5));
}
