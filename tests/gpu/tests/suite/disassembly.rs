//! Reads the AMD machine code, since there is no AMD card to run it on: a release must write back and
//! wait before its flag, and a poll must invalidate.

use std::process::Command;

use oxshmem::gpu::{Image, include_kernels};

use crate::{SYNC, TRANSFERS};

static PROBES: Image = include_kernels!("probes");

/// For each AMD target, the instructions of a release and of an acquire, in order.
const SEQUENCES: [(&str, &[&str], &[&str]); 3] = [
    (
        "gfx90a",
        &["buffer_wbl2", "vmcnt(0)"],
        &["glc", "vmcnt(0)", "buffer_invl2", "buffer_wbinvl1"],
    ),
    (
        "gfx942",
        &["buffer_wbl2 sc0 sc1", "vmcnt(0)"],
        &["sc0 sc1", "vmcnt(0)", "buffer_inv sc0 sc1"],
    ),
    ("gfx1100", &["s_waitcnt_vscnt null, 0x0"], &["glc", "vmcnt(0)", "buffer_gl1_inv", "gl0_inv"]),
];

fn listing(image: &Image, target: &str) -> String {
    let code = image.code().iter().find(|(built_for, _)| *built_for == target);
    let (_, bundle) = code.unwrap_or_else(|| panic!("{image:?} was not compiled for {target}"));
    let elf = bundle.windows(4).position(|magic| magic == b"\x7fELF").expect("a bundle holds code");
    let file = format!("{}/{}.{target}.elf", env!("CARGO_TARGET_TMPDIR"), image.name());
    std::fs::write(&file, &bundle[elf..]).unwrap();
    let dump = |tool| Command::new(tool).args(["-d", &file]).output();
    let output = dump("llvm-objdump-19").or_else(|_| dump("llvm-objdump")).unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn function<'a>(listing: &'a str, name: &str) -> &'a str {
    let (_, body) = listing.split_once(&format!("<{name}>:")).expect("the kernel is there");
    body.split(">:\n").next().unwrap_or(body)
}

fn has_in_order<'a>(code: &str, steps: impl IntoIterator<Item = &'a &'a str>) -> bool {
    let mut lines = code.lines();
    steps.into_iter().all(|step| lines.any(|line| line.contains(step)))
}

/// The first store or atomic that follows a write-back with no wait between.
fn overtaking(code: &str) -> Option<&str> {
    let mut writing_back = false;
    code.lines().find(|line| {
        writing_back = line.contains("buffer_wbl2") || writing_back && !line.contains("vmcnt(0)");
        let writes = ["global_store", "flat_store", "_atomic_"].iter().any(|op| line.contains(op));
        writing_back && writes
    })
}

#[test]
#[cfg_attr(not(amd_code), ignore = "needs compilers for gfx90a, gfx942 and gfx1100")]
fn releases_wait_and_polls_invalidate() {
    for (target, release, acquire) in SEQUENCES {
        let probes = listing(&PROBES, target);
        for kernel in ["release", "signal_only"] {
            let steps = release.iter().chain(&["_store_"]);
            assert!(has_in_order(function(&probes, kernel), steps), "{kernel} on {target}");
        }
        assert!(has_in_order(function(&probes, "wait_only"), acquire), "the poll on {target}");
        assert_eq!(overtaking(&probes), None, "{target}");
        for image in oxshmem_device::kernels::ALL.iter().copied().chain([&SYNC, &TRANSFERS]) {
            assert_eq!(overtaking(&listing(image, target)), None, "{image:?} on {target}");
        }
    }
}

/// What clang 19 makes of the kernel `release` for gfx942, given a release store as its builtin.
#[test]
fn a_dropped_wait_is_caught() {
    let faulty = "global_store_dword v2, v0, s[4:5]
        global_load_dwordx2 v[0:1], v2, s[2:3] sc0 sc1
        s_waitcnt vmcnt(0)
        buffer_inv sc0 sc1
        buffer_wbl2 sc0 sc1
        global_store_dwordx2 v2, v[0:1], s[6:7] sc0 sc1";
    assert!(overtaking(faulty).is_some_and(|line| line.contains("global_store_dwordx2")));
    assert!(!has_in_order(faulty, SEQUENCES[1].1.iter().chain(&["_store_"])));
}
