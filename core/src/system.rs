//! What the operating system tells a process: random numbers, and which machine it is on.

use std::os::unix::fs::MetadataExt;

use crate::{Result, error};

/// At most 256 bytes that nobody can guess.
pub fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
        .map_err(|errno| error!(System, "cannot read random bytes: {errno}"))?;
    Ok(bytes)
}

/// A number that nobody can guess.
pub fn random_word() -> Result<u64> {
    random_bytes().map(u64::from_ne_bytes)
}

/// 32 hexadecimal digits that nobody can guess.
pub fn random_token() -> Result<String> {
    Ok(format!("{:032x}", u128::from_ne_bytes(random_bytes()?)))
}

/// Names the running kernel, which all of a machine's containers share, if this process may read that.
pub fn boot_id() -> Option<u128> {
    let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    u128::from_str_radix(&text.trim().replace('-', ""), 16).ok()
}

/// Names this process's namespace of a `kind`, such as `net`, among those of its kernel.
pub fn namespace(kind: &str) -> Option<u64> {
    std::fs::metadata(format!("/proc/self/ns/{kind}")).ok().map(|file| file.ino())
}
