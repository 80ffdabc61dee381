//! Heat spreads over a plate that is cut into strips of rows, one for each PE. A PE computes on plain
//! slices, and waits only for the PEs above and below it.
//!
//! `oxshmem run -n 4 target/release/examples/stencil`

const WIDTH: usize = 256;
/// The rows of each PE. It also has a halo row above them, and one below.
const ROWS: usize = 64;
const STEPS: usize = 100;

/// Sets each cell that is not on the border to the mean of its four neighbours.
fn step(new: &mut [f64], old: &[f64]) {
    for (new, old) in new[WIDTH..].chunks_mut(WIDTH).zip(old.windows(3 * WIDTH).step_by(WIDTH)) {
        for x in 1..WIDTH - 1 {
            new[x] = (old[x] + old[WIDTH + x - 1] + old[WIDTH + x + 1] + old[2 * WIDTH + x]) / 4.0;
        }
    }
}

/// Gives some rows of the plate their first temperatures. `first` is the index of their first cell.
fn start(rows: &mut [f64], first: usize) {
    rows.iter_mut().zip(first..).for_each(|(cell, index)| *cell = (index % 101) as f64);
}

pub(crate) fn main() -> oxshmem::Result<()> {
    oxshmem::run(|world| {
        let (me, pes) = (world.pe(), world.pes());
        let row = |y: usize| y * WIDTH..(y + 1) * WIDTH;
        // Each halo is a destination, a source and a PE, as in a put.
        let up = (me > 0).then(|| (row(ROWS + 1), row(1), me - 1));
        let down = (me + 1 < pes).then(|| (row(0), row(ROWS), me + 1));
        let halos = up.into_iter().chain(down);
        let mut old = world.subdomain((ROWS + 2) * WIDTH, halos.clone())?;
        let mut new = world.subdomain((ROWS + 2) * WIDTH, halos)?;
        start(&mut old, me * ROWS * WIDTH);
        new.copy_from_slice(&old);

        for _ in 0..STEPS {
            step(&mut new, &old);
            new.exchange()?;
            std::mem::swap(&mut old, &mut new);
        }

        let plate = world.gather(&old[WIDTH..(ROWS + 1) * WIDTH], 0)?;
        if me == 0 {
            assert!(plate == serial(pes * ROWS), "the strips differ from the whole plate");
            println!("{STEPS} steps on {} rows of {WIDTH} are right", pes * ROWS);
        }
        Ok(())
    })
}

/// The same on one PE, to check the result.
fn serial(rows: usize) -> Vec<f64> {
    let mut old = vec![0.0; (rows + 2) * WIDTH];
    start(&mut old, 0);
    let mut new = old.clone();
    for _ in 0..STEPS {
        step(&mut new, &old);
        std::mem::swap(&mut old, &mut new);
    }
    old[WIDTH..(rows + 1) * WIDTH].to_vec()
}
