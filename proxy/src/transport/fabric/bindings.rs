//! Compares every bound constant, field and function with libfabric's headers.
//!
//! It takes those that the compiler finds, so `CPATH` chooses another version's.

use std::io::Write;
use std::process::{Command, Stdio};

use super::sys::{self, CONSTANTS, FIELDS, FUNCTIONS};

const PRELUDE: &str = "
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
template <class R, class... A> constexpr unsigned long sizes(R (*)(A...)) {
  unsigned long all = sizeof(R);
  return ((all = all * 16 + sizeof(A)), ..., all);
}
template <class Function> constexpr bool is(Function *, Function *) { return true; }
static_assert(is<uint32_t()>(fi_version, nullptr));
static_assert(is<int(uint32_t, const char *, const char *, uint64_t, const fi_info *, fi_info **)>(fi_getinfo, nullptr));
static_assert(is<fi_info *(const fi_info *)>(fi_dupinfo, nullptr));
static_assert(is<void(fi_info *)>(fi_freeinfo, nullptr));
static_assert(is<int(fi_fabric_attr *, fid_fabric **, void *)>(fi_fabric, nullptr));
static_assert(is<const char *(int)>(fi_strerror, nullptr));
";

/// What Debian's headers lack, and the version that added it.
const NEWER: [(&str, &str); 7] = [
    ("fi_mr_attr, hmem_data", "1, 19"),
    ("FI_MR_DMABUF", "1, 20"),
    ("fi_mr_dmabuf", "1, 20"),
    ("fi_cq_err_entry, src_addr", "1, 20"),
    ("fi_mr_attr, page_size", "1, 22"),
    ("fi_mr_attr, base_mr", "2, 0"),
    ("fi_mr_attr, sub_mr_cnt", "2, 0"),
];

fn conditions() -> Vec<String> {
    let mut all =
        Vec::from_iter(CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}ul")));
    for (name, field, offset, size) in FIELDS {
        let field = field.trim_start_matches("r#");
        all.push(format!(
            "offsetof({name}, {field}) == {offset} && sizeof({name}::{field}) == {size}"
        ));
    }
    for (table, name, offset, sizes) in FUNCTIONS {
        let sizes = sizes.iter().fold(0, |all, size| all * 16 + size);
        all.push(format!(
            "offsetof({table}, {name}) == {offset} && sizes({table}{{}}.{name}) == {sizes}"
        ));
    }
    // We allocate these, so libfabric must neither read nor write beyond them.
    macro_rules! whole {
        ($($name:ident),+) => {
            $(all.push(format!("sizeof({}) <= {}", stringify!($name), size_of::<sys::$name>()));)+
        };
    }
    whole!(fi_context2, fi_av_attr, fi_cq_attr, fi_cq_tagged_entry, fi_cq_err_entry, fi_mr_attr);
    whole!(fi_mr_dmabuf, fi_msg_tagged, fi_rma_iov, fi_msg_rma);
    all
}

#[test]
#[ignore = "needs libfabric's headers from scripts/test"]
fn libfabric_agrees() {
    let mut source = PRELUDE.to_owned();
    for condition in conditions() {
        let since =
            NEWER.iter().find(|(name, _)| condition.contains(name)).map_or("1, 0", |new| new.1);
        source += &format!(
            "#if FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION({since})\n\
             static_assert({condition});\n#endif\n"
        );
    }
    let arguments = ["-std=c++17", "-fsyntax-only", "-w", "-xc++", "-"];
    let mut compiler = Command::new("g++").args(arguments).stdin(Stdio::piped()).spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success(), "the bindings differ from libfabric's headers");
}
