//! Misuses that must not compile, each with the error that refuses it.
//!
//! Only the error's code or first line is compared, since the rest changes with the compiler.

use std::path::Path;
use std::process::Command;

const MISUSES: [(&str, &str); 7] = [
    ("read_in_flight", "error[E0503]"),
    ("buffer_dies_early", "error[E0597]: `buffer` does not live long enough"),
    ("view_across_phase", "error[E0502]: cannot borrow `array` as mutable"),
    ("slice_escapes_phase", "error[E0521]: borrowed data escapes outside of closure"),
    ("collective_in_phase", "cannot be shared between threads safely"),
    ("context_shared", "cannot be shared between threads safely"),
    ("handle_outlives_job", "error: lifetime may not live long enough"),
];

#[test]
fn each_misuse_is_refused_for_its_own_reason() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("misuse");
    let mut manifest = format!(
        "[workspace]\n[package]\nname = \"misuse\"\nedition = \"2024\"\n[dependencies]\noxshmem.path = {root:?}\n"
    );
    for (name, _) in MISUSES {
        let source = root.join(format!("tests/misuse/{name}.rs"));
        manifest += &format!("[[bin]]\nname = {name:?}\npath = {source:?}\n");
    }
    std::fs::create_dir_all(&project).unwrap();
    std::fs::write(project.join("Cargo.toml"), manifest).unwrap();
    std::fs::copy(root.join("Cargo.lock"), project.join("Cargo.lock")).unwrap();

    // The workspace's target folder has most of the dependencies already.
    let check =
        ["check", "--offline", "--keep-going", "--message-format=short", "--target-dir=../.."];
    let output = Command::new(env!("CARGO")).args(check).current_dir(&project).output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    for (name, reason) in MISUSES {
        let file = format!("{name}.rs:");
        let errors: Vec<_> = messages
            .lines()
            .filter(|line| line.contains(&file) && line.contains(": error"))
            .collect();
        assert!(
            !errors.is_empty() && errors.iter().all(|line| line.contains(reason)),
            "{name}: {messages}"
        );
    }
}
