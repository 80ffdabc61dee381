//! The receiving ends of a PE's links: it hands over the runs for this PE, and passes on the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use oxshmem_core::Result;

use super::memory::Memory;
use super::outbox::Outbox;
use super::plan::Plan;
use super::ring::{Content, HEADER, Header, Ring};

/// A run that has arrived.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub from: usize,
    pub content: Content,
    /// They start at a multiple of 16.
    pub bytes: &'a [u8],
}

struct Link {
    ring: Ring,
    position: u64,
    /// The position up to which the sender has been given credit.
    credited: u64,
}

pub struct Inbox {
    memory: Arc<Memory>,
    links: Vec<Link>,
    /// By sender, the pieces so far of a run that has several.
    partial: BTreeMap<usize, Vec<u128>>,
    /// How many pieces have ended here.
    pub handled: u64,
}

impl Inbox {
    pub fn new(memory: Arc<Memory>, plan: &Plan) -> Self {
        let links = plan.incoming.iter().map(|&ring| Link { ring, position: 0, credited: 0 });
        Self { memory, links: links.collect(), partial: BTreeMap::new(), handled: 0 }
    }

    /// Empties each ring once, as far as it can. Gives whether anything moved.
    pub fn receive(
        &mut self,
        outbox: &mut Outbox,
        handle: &mut dyn FnMut(Run<'_>, &mut Outbox) -> Result<()>,
    ) -> Result<bool> {
        let (memory, mut moved) = (&*self.memory, false);
        for Link { ring, position, credited } in &mut self.links {
            let published = memory.load(ring.position_word);
            while *position < published {
                let at = ring.offset(*position);
                // SAFETY: only this link's sender writes the ring. It has published this piece, and
                // leaves it alone until it gets credit, below, when the slices are gone.
                let (header, bytes) = unsafe {
                    let header: Header = *bytemuck::from_bytes(memory.bytes(at, HEADER));
                    (header, memory.bytes(at + HEADER, header.len as usize))
                };
                if header.exchange != outbox.exchange {
                    break;
                }
                if header.to as usize == memory.ep().me() {
                    self.handled += 1;
                    assemble(&mut self.partial, &header, bytes, |run| handle(run, outbox))?;
                } else if !outbox.forward(&header, bytes)? {
                    break;
                }
                outbox.since_polling += bytes.len();
                (*position, moved) = (ring.after(*position, header.size()), true);
                if *position - *credited >= ring.credit_step() {
                    memory.add(ring.credit_word, *position - *credited, ring.peer)?;
                    *credited = *position;
                }
            }
        }
        Ok(moved)
    }
}

/// Gives `whole` the run that this piece ends, if it ends one.
fn assemble(
    partial: &mut BTreeMap<usize, Vec<u128>>,
    header: &Header,
    bytes: &[u8],
    whole: impl FnOnce(Run<'_>) -> Result<()>,
) -> Result<()> {
    let run = Run { from: header.from as usize, content: header.content, bytes };
    if header.continued != 0 {
        partial.entry(run.from).or_default().extend_from_slice(bytemuck::cast_slice(bytes));
        return Ok(());
    }
    let Some(mut joined) = partial.remove(&run.from) else { return whole(run) };
    let start = size_of_val(&joined[..]);
    joined.resize((start + bytes.len()).div_ceil(size_of::<u128>()), 0);
    let joined = &mut bytemuck::cast_slice_mut(&mut joined)[..start + bytes.len()];
    joined[start..].copy_from_slice(bytes);
    whole(Run { bytes: joined, ..run })
}
