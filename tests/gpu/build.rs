//! Compiles the tests' kernels for every GPU that has a compiler.

fn main() {
    let kernels = ["probes", "sync", "transfers"].map(|name| format!("kernels/{name}.hip"));
    let built = oxshmem_build::Build::new().files(kernels).compile();
    // These take half a minute a target, so they are compiled only for targets that are asked for.
    let slow = ["block_lists", "wave_lists", "thread_lists", "teams"]
        .map(|name| format!("kernels/{name}.hip"));
    let targets = std::env::var("OXSHMEM_GPU_TARGETS").unwrap_or_else(|_| "none".into());
    oxshmem_build::Build::new().files(slow).targets(&targets).compile();
    println!("cargo::rustc-check-cfg=cfg(amd_code)");
    let compiled = |target: &&str| built.compiled.iter().any(|(compiled, _)| compiled == target);
    if ["gfx90a", "gfx942", "gfx1100"].iter().all(compiled) {
        println!("cargo::rustc-cfg=amd_code");
    }
}
