//! A plain `cargo test` covers every crate.

#[test]
fn every_member_is_a_default_member() {
    let list = |key: &str| {
        let after = include_str!("../Cargo.toml").split_once(&format!("\n{key} = [")).unwrap().1;
        let names = after.split_once(']').unwrap().0.split('"').skip(1).step_by(2);
        std::collections::BTreeSet::from_iter(names)
    };
    let mut members = list("members");
    members.insert(".");
    assert!(members.remove("python"), "its tests are in Python, and run on the wheel");
    assert_eq!(list("default-members"), members, "Cargo.toml must list each crate in both");
}
