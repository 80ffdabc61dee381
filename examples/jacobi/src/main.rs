//! Jacobi sweeps whose halo exchange stays inside one kernel: `oxshmem run -n 2 jacobi [SWEEPS]`.

use std::time::{Duration, Instant};

use oxshmem::gpu::{Grid, Image, include_kernels};

static KERNELS: Image = include_kernels!("jacobi");
/// Each PE's strip is thin, so that communication matters.
const ROWS: usize = 4;
const COLUMNS: usize = 1024;

type Row = [f32; COLUMNS];

/// One sweep over the whole ring of rows, on the CPU.
fn sweep(old: &[Row]) -> Vec<Row> {
    let row = |y: usize| {
        let (up, here, down) =
            (&old[(y + old.len() - 1) % old.len()], &old[y], &old[(y + 1) % old.len()]);
        std::array::from_fn(|x| match x {
            1.. if x + 1 < COLUMNS => ((here[x - 1] + here[x + 1]) + (up[x] + down[x])) / 4.0,
            _ => here[x],
        })
    };
    (0..old.len()).map(row).collect()
}

fn main() -> oxshmem::Result<()> {
    let sweeps: u32 =
        std::env::args().nth(1).map_or(1000, |text| text.parse().expect("SWEEPS is a count"));
    oxshmem::run(|world| {
        let (first, rows) = (world.pe() * ROWS, world.pes() * ROWS);
        let whole: Vec<Row> =
            (0..rows).map(|y| std::array::from_fn(|x| ((y * 31 + x * 17) % 101) as f32)).collect();
        let strip: Vec<Row> = (0..ROWS + 2).map(|y| whole[(first + y + rows - 1) % rows]).collect();

        let gpu = world.gpu()?;
        let strips = gpu.alloc::<Row>(2 * strip.len())?;
        let (kernel, stream) = (gpu.load(&KERNELS)?.kernel("jacobi")?, gpu.stream()?);
        let solve = || {
            strips.view(..).copy_from(&strip.repeat(2))?;
            let arrived = gpu.atomics::<u64>(2)?;
            let arguments = (gpu.context(), &strips, &arrived, ROWS as u32, COLUMNS as u32, sweeps);
            let start = Instant::now();
            // SAFETY: these are the kernel's arguments, and they outlive it.
            unsafe { kernel.launch(&stream, Grid::new(1, 1024), arguments) }?;
            stream.synchronize()?;
            let time = start.elapsed();
            world.barrier().map(|()| time)
        };
        let mut times = (0..5).map(|_| solve()).collect::<oxshmem::Result<Vec<Duration>>>()?;
        times.sort();

        let ours = strips.view(sweeps as usize % 2 * strip.len() + 1..).view(..ROWS).to_vec()?;
        let expected = (0..sweeps).fold(whole, |old, _| sweep(&old));
        assert!(ours == expected[first..][..ROWS], "PE {} has a wrong strip", world.pe());
        if world.pe() == 0 {
            let microseconds = times[2].as_secs_f64() * 1e6 / f64::from(sweeps.max(1));
            let checksum: f64 = ours.as_flattened().iter().copied().map(f64::from).sum();
            println!("jacobi: {microseconds:.3} us a sweep, right, checksum {checksum:.4}");
        }
        Ok(())
    })
}
