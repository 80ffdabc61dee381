//! The sizes, the pattern and the timing that both sides share.

use std::time::{Duration, Instant};

pub const BULK_BYTES: usize = 4 << 20;
pub const MEDIUM_BYTES: usize = 64 << 10;
/// Small puts go to this many words, each once in a pass.
pub const WORDS: usize = 1 << 17;

pub fn quantile(values: &mut [f64], fraction: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * fraction) as usize]
}

pub fn micros(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e6
}

/// The median time of `work` in microseconds, over about a tenth of a second and five runs at least.
pub fn time(mut work: impl FnMut()) -> f64 {
    work();
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || start.elapsed() < Duration::from_millis(100) {
        times.push(micros(&mut work));
    }
    quantile(&mut times, 0.5)
}

/// Results of `sample`, each after a pause in which the other side falls asleep and caches go cold.
pub fn after_pauses(mut sample: impl FnMut() -> f64) -> Vec<f64> {
    let pause = |step: u64| std::thread::sleep(Duration::from_micros(5000 + step * 37 % 1000));
    (0..120).map(pause).map(|()| sample()).collect()
}

pub fn report(name: &str, value: f64) {
    println!("{name}\t{value}");
}

pub fn gigabytes_per_second(bytes: usize, micros: f64) -> f64 {
    bytes as f64 / micros / 1e3
}

/// Visits each of [`WORDS`] once as `step` does, never two neighbours in a row.
pub fn scatter(step: usize) -> usize {
    step * 12_347 % WORDS
}
