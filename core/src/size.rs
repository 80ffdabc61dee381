//! Sizes in bytes, as people write and read them.

use std::fmt;

/// Parses a size as OpenSHMEM spells it: a number that may have a fraction, then `k`, `m`, `g` or
/// `t` in either case for a power of 1,024. As its specification asks, whatever follows the first
/// suffix is ignored, and fractions of a byte round up.
pub fn parse(text: &str) -> Result<usize, String> {
    let text = text.trim();
    let (number, suffix) =
        text.split_at(text.find(|c| !matches!(c, '0'..='9' | '.')).unwrap_or(text.len()));
    let malformed = || "expected a size such as 4096, 512k, 1.5M or 2g".to_owned();
    let shift = match suffix.trim_start().chars().next().map(|c| c.to_ascii_lowercase()) {
        None => 0,
        Some('k') => 10,
        Some('m') => 20,
        Some('g') => 30,
        Some('t') => 40,
        Some(_) => return Err(malformed()),
    };
    let bytes = (number.parse::<f64>().map_err(|_| malformed())? * (1u64 << shift) as f64).ceil();
    // Whole numbers are exact in an f64 up to here, which is far above any machine's memory.
    const MOST: usize = 1 << 53;
    if bytes >= MOST as f64 {
        return Err(format!("expected a size below {}", Bytes(MOST)));
    }
    Ok(bytes as usize)
}

/// Displays a size in the largest binary unit that it fills.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.checked_ilog2().unwrap_or(0) / 10;
        let unit = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
        let one = 1usize << (10 * power);
        if self.0.is_multiple_of(one) {
            write!(f, "{} {unit}", self.0 / one)
        } else {
            write!(f, "{:.2} {unit}", self.0 as f64 / one as f64)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_the_openshmem_spelling() {
        for (text, bytes) in [
            ("3.1M", 3_250_586),
            (".5m", 524_288),
            ("20kk", 20_480),
            ("1g", 1 << 30),
            (" 64 MiB ", 64 << 20),
            ("0", 0),
        ] {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
        for text in ["abc", "-1", "99999999999t", "", ".", "1.2.3", "1,5g", "1x"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn any_text_is_a_size_that_exact_arithmetic_confirms_or_an_error() {
        let pieces: Vec<char> = "00112345789..kKmMgGtTb -+eé\0".chars().collect();
        let (mut random, mut sizes) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..100_000 {
            let piece = |random: &mut fastrand::Rng| pieces[random.usize(..pieces.len())];
            let text: String = (0..random.usize(..9)).map(|_| piece(&mut random)).collect();
            let Ok(bytes) = parse(&text) else { continue };
            let rest = text.trim().trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
            let number = text.trim().strip_suffix(rest).unwrap();
            let power = rest.trim().chars().next().map_or(0, |suffix| {
                1 + "kmgt".find(suffix.to_ascii_lowercase()).expect("only these are suffixes")
            });
            let scale = 10u128.pow(number.split_once('.').map_or(0, |(_, f)| f.len() as u32));
            let digits: u128 = number.replacen('.', "", 1).parse().unwrap();
            let exact = (digits << (10 * power)).div_ceil(scale);
            // Only a fraction of a huge size is beyond an f64's digits.
            let slack = u128::from(scale > 1 && exact > 1 << 32);
            assert!(exact.abs_diff(bytes as u128) <= slack, "{text:?} gave {bytes}, not {exact}");
            sizes += 1;
        }
        assert!(sizes > 10_000, "only {sizes} texts were sizes");
    }

    #[test]
    fn sizes_display_in_binary_units() {
        assert_eq!(
            [0, 1023, 1536, 1 << 30].map(|n| Bytes(n).to_string()),
            ["0 bytes", "1023 bytes", "1.50 KiB", "1 GiB"]
        );
    }
}
