//! What the device header costs a kernel in registers and stack.

use std::path::{Path, PathBuf};
use std::process::Command;

use oxshmem_build::Build;

use crate::compilers::{folder, tools, with_compilers};

const ONE_CALL: &str = "tests/device/kernels/one_call.hip";
/// CUDA's default. A kernel with more waits for all others at its first launch.
const STACK: u32 = 1024;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn compiled(source: &Path, target: &str) -> PathBuf {
    let name = format!("{}-{target}", source.file_stem().unwrap().display());
    let build = Build::new().file(source).targets(target).out_dir(folder(&name));
    build.try_compile().unwrap().objects.remove(0).path
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Each function's name, registers and bytes of stack.
fn usage(object: &Path) -> Vec<(String, u32, u32)> {
    let dump = tools().join("cuda/bin/cuobjdump");
    let text = output(Command::new(dump).arg("-res-usage").arg(object));
    let functions = Vec::from_iter(text.split("Function ").skip(1).map(|function| {
        let field = |name| function.split_whitespace().find_map(|word| word.strip_prefix(name));
        let number = |name| field(name).unwrap().parse().unwrap();
        (function.split(':').next().unwrap().to_owned(), number("REG:"), number("STACK:"))
    }));
    assert!(!functions.is_empty(), "{text}");
    functions
}

/// Stores of single words would halve their speed.
fn assert_long_copies_store_vectors(object: &Path) {
    let text = output(Command::new(tools().join("cuda/bin/nvdisasm")).arg(object));
    let is_copy = |code: &&str| code.lines().next().unwrap().contains("copy_tiles_apart");
    let words = text.split("\n.text.").filter(is_copy).flat_map(str::split_whitespace);
    let stores = Vec::from_iter(words.filter(|word| word.starts_with("ST.E")));
    assert!(!stores.is_empty() && stores.iter().all(|store| *store == "ST.E.128"), "{stores:?}");
}

/// With 32 registers, a multiprocessor holds as many threads as it can.
#[test]
#[ignore = "needs the compilers of scripts/test"]
fn one_call_takes_32_registers_on_nvidia() {
    with_compilers().run(|| {
        let (source, relocatable) = (in_repository(ONE_CALL), folder("rdc").join("one_call.cubin"));
        let mut nvcc = Command::new(tools().join("cuda/bin/nvcc"));
        nvcc.args("-x cu -std=c++17 -arch=sm_90 -rdc=true -cubin -I".split(' '));
        output(nvcc.arg(oxshmem_build::include_dir()).arg(&source).arg("-o").arg(&relocatable));
        assert_long_copies_store_vectors(&relocatable);
        for object in [compiled(&source, "sm_90"), relocatable] {
            for (name, registers, stack) in usage(&object) {
                let most = if name.starts_with("barrier") { 40 } else { 32 };
                assert!(registers <= most, "{name} has {registers} registers in {object:?}");
                assert!(stack <= STACK, "{name} has a stack of {stack} bytes in {object:?}");
            }
        }
    });
}

/// With 64 registers, a SIMD holds as many waves as it can.
#[test]
#[ignore = "needs the compilers of scripts/test"]
fn one_call_takes_64_registers_on_gfx942() {
    const KEY: &[u8] = b".vgpr_count";
    with_compilers().run(|| {
        let code = std::fs::read(compiled(&in_repository(ONE_CALL), "gfx942")).unwrap();
        // In the metadata's MessagePack, a number under 128 is one byte, and any other starts higher.
        let counts = code.windows(KEY.len() + 1).filter_map(|bytes| bytes.strip_prefix(KEY));
        let counts = Vec::from_iter(counts.map(|byte| byte[0]));
        assert!(counts.len() > 10 && counts.iter().all(|count| *count <= 64), "{counts:?}");
    });
}

#[test]
#[ignore = "needs the compilers of scripts/test"]
fn our_own_kernels_fit_the_default_stack() {
    with_compilers().run(|| {
        let files = std::fs::read_dir(in_repository("device/kernels")).unwrap();
        let sources = files.map(|file| file.unwrap().path());
        for source in sources.filter(|path| path.extension().is_some_and(|e| e == "hip")) {
            for (name, _, stack) in usage(&compiled(&source, "sm_90")) {
                assert!(stack <= STACK, "{name} has a stack of {stack} bytes");
            }
        }
    });
}
