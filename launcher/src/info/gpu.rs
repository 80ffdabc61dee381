//! The report on GPUs, as JSON.

use oxshmem_device::{GpuInfo, Report, RuntimeReport};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

pub struct Gpus(pub Report);

impl Serialize for Gpus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Report { runtimes, compiled, not_compiled, .. } = &self.0;
        let compiled =
            compiled.iter().map(|one| json!({"target": one.target, "compiler": one.compiler}));
        let all = json!({
            "runtimes": Value::from_iter(runtimes.iter().map(runtime)),
            "compiled": Value::from_iter(compiled),
            "not_compiled": not_compiled,
        });
        all.serialize(serializer)
    }
}

fn runtime(runtime: &RuntimeReport) -> Value {
    json!({
        "vendor": runtime.vendor.to_string(),
        "version": runtime.version,
        "unavailable": runtime.unavailable,
        "features_off": runtime.features_off,
        "gpus": Value::from_iter(runtime.gpus.iter().map(gpu)),
    })
}

fn gpu(gpu: &GpuInfo) -> Value {
    json!({
        "ordinal": gpu.ordinal,
        "name": gpu.name,
        "target": gpu.target,
        "uuid": gpu.uuid,
        "pci": gpu.pci,
        "wave_size": gpu.wave_size,
        "multiprocessors": gpu.multiprocessors,
        "memory_bytes": gpu.memory_bytes,
    })
}
