//! One benchmark's results, as JSON and as a table in the style of the OSU benchmarks.

use std::fmt;

use serde::Serialize;

use super::Heap;
use super::name::{Name, Unit};

#[derive(Serialize)]
pub struct Report {
    pub benchmark: Name,
    pub unit: Unit,
    pub pes: usize,
    pub(super) heap: Heap,
    pub route: Route,
    /// What the rows' limit is.
    pub limit_is: &'static str,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    Mapped,
    Proxy,
}

#[derive(Serialize)]
pub struct Row {
    pub bytes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op: Option<&'static str>,
    pub value: f64,
    pub limit: f64,
}

impl Report {
    /// Such as `put-latency: 2 PEs, host heap, mapped`.
    pub fn title(&self) -> String {
        let heap = if self.heap == Heap::Host { "host" } else { "GPU" };
        let route = if self.route == Route::Mapped { "mapped" } else { "through the proxy" };
        format!("{}: {} PEs, {heap} heap, {route}", self.benchmark, self.pes)
    }
}

impl Row {
    /// What tells it from the other rows.
    pub fn label(&self) -> String {
        self.op.map_or_else(|| self.bytes.to_string(), String::from)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# oxshmem {}\n# Limit: {}", self.title(), self.limit_is)?;
        if cfg!(debug_assertions) {
            writeln!(f, "# This build is not optimized: build it with --release")?;
        }
        let first = if self.benchmark == Name::Atomics { "# Operation" } else { "# Size" };
        writeln!(f, "{first:<14}{:>18}{:>14}{:>9}", self.unit.label(), "Limit", "Ratio")?;
        let decimals = if self.unit == Unit::Microseconds { 4 } else { 3 };
        for row @ Row { value, limit, .. } in &self.rows {
            let (label, ratio) = (row.label(), value / limit);
            writeln!(f, "{label:<14}{value:>18.decimals$}{limit:>14.decimals$}{ratio:>9.2}")?;
        }
        writeln!(f)
    }
}
