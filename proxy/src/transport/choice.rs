//! Picks the transport between nodes, by `OXSHMEM_TRANSPORT`.

use oxshmem_core::settings::{Settings, Transport as Choice};
use oxshmem_core::{Result, error};

use super::traits::{Connection, Network};

/// Opens the transport that all PEs have asked for, which is the network's own by default.
/// Collective, after [`Network::open_control`].
pub fn connect(network: Box<dyn Network>) -> Result<Connection> {
    let setting = Settings::from_env()?.transport.unwrap_or(Choice::Auto);
    if network.allgather(&[setting as u8])?.iter().any(|theirs| *theirs != setting as u8) {
        return Err(error!(Setting, "OXSHMEM_TRANSPORT must be the same on every PE"));
    }
    if setting == Choice::Fabric { super::fabric::connect(network) } else { network.connect() }
}
