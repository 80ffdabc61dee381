//! `oxshmem run` and `oxshmem mps`: from a command line to the processes of a job.
//!
//! The process that the user started stays in the foreground and forks a supervisor, which is the parent
//! of the PEs. So when the first is killed, something is left to end every process that the job has
//! made. All stay in one process group, so a terminal treats the job as it does any pipeline.

mod command;
mod cores;
mod foreground;
mod job;
mod mpirun;
mod mps;
mod options;
mod output;
mod program;
mod signals;
mod spellings;
mod supervisor;
mod traffic;

pub use command::{Args, MpsArgs};
pub use cores::{allowed_cores, allowed_cpus};
pub use job::{as_job, is_pe};
pub use mpirun::RankArgs;
pub use options::{Options, pe_count};
pub use signals::end_with_parent;
pub use spellings::normalize;
