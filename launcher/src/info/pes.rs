//! Where each PE of a job runs, and how it reaches the others.

use std::fmt;

use oxshmem::{Op, Result, View, World};
use serde::{Deserialize, Serialize};

use super::{host_name, ranges};

#[derive(Serialize)]
pub struct Job {
    launcher: &'static str,
    /// How bulk data reaches other nodes.
    transport: &'static str,
    pes: Vec<Pe>,
}

#[derive(Serialize, Deserialize)]
struct Pe {
    pe: usize,
    host: String,
    pid: u32,
    cpus: Vec<usize>,
    /// The PEs whose host heap it reaches by loads and stores. The rest go through the proxy.
    mapped: Vec<usize>,
    gpu: Option<Gpu>,
}

#[derive(Serialize, Deserialize)]
struct Gpu {
    name: String,
    uuid: String,
    /// The PEs whose GPU heap its kernels reach by loads and stores.
    mapped: Vec<usize>,
}

impl Job {
    /// Collective. PE 0 gets the result.
    pub fn gather(world: &World<'_>) -> Result<Option<Self>> {
        let (rt, word) = (world.runtime(), world.alloc::<u64>(1)?);
        let mine = Pe {
            pe: world.pe(),
            host: host_name(),
            pid: std::process::id(),
            cpus: crate::run::allowed_cpus(),
            mapped: mapped(world, word.view(..)),
            gpu: gpu(world),
        };
        let mine = serde_json::to_vec(&mine).map_err(std::io::Error::from)?;
        let longest = world.reduce(Op::Max, mine.len())?;
        let text = world.alloc::<u8>(longest)?;
        text.view(..).fill(b' ');
        text.view(..mine.len()).copy_from(&mine)?;
        world.barrier()?;
        if world.pe() != 0 {
            return Ok(None);
        }
        let (ctx, mut theirs) = (world.ctx()?, vec![0; text.len()]);
        let pe = |pe| {
            ctx.get(&mut theirs, &text, pe)?;
            Ok(serde_json::from_slice(&theirs).map_err(std::io::Error::from)?)
        };
        let pes = (0..world.pes()).map(pe).collect::<Result<_>>()?;
        Ok(Some(Self { launcher: rt.placement.launcher, transport: rt.proxy.transport(), pes }))
    }
}

fn mapped<M: oxshmem::Memory>(world: &World<'_>, view: View<'_, u64, M>) -> Vec<usize> {
    (0..world.pes()).filter(|pe| view.peer_ptr(*pe).is_some()).collect()
}

/// Collective. If there is none, the machine's part of the report says why.
#[cfg(feature = "gpu")]
fn gpu(world: &World<'_>) -> Option<Gpu> {
    let gpu = world.gpu().ok()?;
    let mapped = mapped(world, gpu.alloc(1).ok()?.view(..));
    Some(Gpu { name: gpu.info().to_string(), uuid: gpu.info().uuid.clone(), mapped })
}

#[cfg(not(feature = "gpu"))]
fn gpu(_: &World<'_>) -> Option<Gpu> {
    None
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let routes = |mapped: &[usize]| {
            let rest: Vec<usize> = (0..self.pes.len()).filter(|pe| !mapped.contains(pe)).collect();
            let proxy =
                if rest.is_empty() { String::new() } else { format!("; proxy {}", ranges(&rest)) };
            format!("mapped {}{proxy}", ranges(mapped))
        };
        let row = |Pe { pe, host, pid, cpus, mapped, gpu }: &Pe| {
            let name = gpu.as_ref().map_or("-".into(), |gpu| gpu.name.clone());
            let gpu_routes = gpu.as_ref().map_or("-".into(), |gpu| routes(&gpu.mapped));
            [
                pe.to_string(),
                host.clone(),
                pid.to_string(),
                ranges(cpus),
                routes(mapped),
                name,
                gpu_routes,
            ]
        };
        let heading =
            ["PE", "Host", "PID", "CPUs", "Host heap", "GPU", "GPU heap"].map(String::from);
        let rows: Vec<_> = std::iter::once(heading).chain(self.pes.iter().map(row)).collect();
        let widths: Vec<_> = (0..rows[0].len())
            .filter_map(|at| rows.iter().map(|row| row[at].len()).max())
            .collect();
        writeln!(f, "\nJob: started by {}; transport: {}", self.launcher, self.transport)?;
        for row in &rows {
            let cells = row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:width$}"));
            writeln!(f, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}
