//! Keeps the manual in step with the code. Its Rust is compiled and run as documentation tests.

use std::path::{Path, PathBuf};

fn pages() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension() == Some("md".as_ref()))
        .chain([root.join("README.md")])
        .collect()
}

#[test]
fn every_setting_is_described() {
    let page = include_str!("../docs/settings.md");
    for variable in oxshmem_core::settings::VARIABLES {
        assert!(page.contains(&format!("| `{}` |", variable.name)), "{}", variable.name);
    }
}

#[test]
fn every_link_leads_to_a_file() {
    for page in pages() {
        let text = std::fs::read_to_string(&page).unwrap();
        let prose = text.split("```").step_by(2);
        for link in
            prose.flat_map(|part| part.split("](").skip(1)).filter(|link| !link.starts_with("http"))
        {
            let file = link.split(['#', ')']).next().unwrap();
            assert!(page.with_file_name("").join(file).exists(), "{page:?} links to {file}");
        }
    }
}

#[test]
fn every_page_with_rust_is_a_documentation_test() {
    for page in pages() {
        let name = page.file_name().unwrap().to_str().unwrap();
        let text = std::fs::read_to_string(&page).unwrap();
        let has_rust =
            text.lines().any(|line| line.starts_with("```rust") && !line.ends_with("ignore"));
        assert!(!has_rust || include_str!("../src/manual.rs").contains(name), "{name}");
    }
}
