//! Which PEs share a GPU, and the warnings for a choice that is probably a mistake.

use std::collections::HashSet;

use oxshmem_core::Result;
use oxshmem_core::backing::Handle;
use oxshmem_core::settings::read;
use oxshmem_device::{Gpu, Vendor};

use crate::endpoint::Endpoint;

const CAUSE: &str = "that GPU was current when the GPU heap opened, and an allocation or a launch \
                     before the job's start makes GPU 0 current; start the job first, or call \
                     cudaSetDevice or hipSetDevice with this PE's GPU";

/// Collective over the node: how many PEs use `gpu`, and what looks wrong with this one's use of it.
pub(super) fn compare_choices(ep: &Endpoint, gpu: &Gpu) -> Result<(usize, Option<String>)> {
    let (me, info) = (ep.me(), gpu.info());
    let mine = Handle { bytes: format!("{} {}", info.pci, info.uuid).into(), fd: None };
    let (mut used, mut sharers) = (HashSet::from([mine.bytes.clone()]), Vec::new());
    ep.node.exchange(&mine, |index, theirs| {
        if theirs.bytes == mine.bytes {
            sharers.push(ep.placement.node[index]);
        }
        used.insert(theirs.bytes);
        Ok(())
    })?;
    let (used, visible) = (used.len(), gpu.visible_count());
    let warning = match (ep.settings.gpu, sharers.first()) {
        (Some(named), _) if named != info.ordinal => Some(format!(
            "PE {me} uses {info}, although --gpus or OXSHMEM_GPU gives it GPU {named}: {CAUSE}"
        )),
        (None, Some(other)) if used < visible => Some(format!(
            "PEs {me} and {other} share {info}, and the node's PEs use {used} of its {visible} \
                 GPUs: {CAUSE} (if they are meant to share, name the GPU in OXSHMEM_GPU)"
        )),
        _ => None,
    };
    Ok((sharers.len() + 1, warning))
}

/// The multiprocessors that fall to each of the `users` of `gpu`.
pub(super) fn own_multiprocessors(gpu: &Gpu, users: usize) -> usize {
    let parse = |text: &str| text.parse::<f64>().map_err(|why| why.to_string());
    // A client of MPS sees only its share of the card.
    let share = read("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", parse).ok().flatten();
    let share = share.filter(|_| gpu.info().vendor == Vendor::Nvidia).unwrap_or(100.0);
    let sharers = (users as f64 * share / 100.0).ceil() as usize;
    (gpu.info().multiprocessors as usize / sharers.clamp(1, users)).max(1)
}
