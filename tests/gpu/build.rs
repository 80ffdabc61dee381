//! Compiles the tests' kernels for every GPU that has a compiler.

fn main() {
    let kernels =
        ["collectives", "probes", "sync", "transfers"].map(|name| format!("kernels/{name}.hip"));
    let built = oxshmem_build::Build::new().files(kernels).compile();
    println!("cargo::rustc-check-cfg=cfg(amd_code)");
    let compiled = |target: &&str| built.compiled.iter().any(|(compiled, _)| compiled == target);
    if ["gfx90a", "gfx942", "gfx1100"].iter().all(compiled) {
        println!("cargo::rustc-cfg=amd_code");
    }
}
