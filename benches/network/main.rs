//! The route between nodes against bare MPI, two PEs over TCP on loopback. With
//! `OXSHMEM_TRANSPORT=fabric` our side goes by libfabric, and its peer is `benches/peers/fabric.c`.
//!
//! `scripts/compare --only network` starts it as jobs of each side in turn. Bare MPI is a job of its own,
//! so that it runs at its best: with one thread, and with the window component that refuses more.

mod bare;
mod ours;
mod round_trips;
mod singles;
mod waking;
mod work;

fn main() -> oxshmem::Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("bare") => bare::run(),
        Some("ours") => ours::run()?,
        _ => println!("run scripts/compare --only network"),
    }
    Ok(())
}
