//! Testing and waiting on many words at once.

use std::fmt;
use std::time::Duration;

use oxshmem_core::{Result, error};

use crate::rma::{Condition, Place, Words};
use crate::{Atomics, Cmp, Integer, Memory};

/// A condition on each word of this PE's copy of some [`Atomics`], to test or to wait for.
///
/// ```
/// # use oxshmem::Cmp;
/// # oxshmem::run(|world| {
/// let arrived = world.atomics::<u64>(world.pes())?;
/// let ctx = world.ctx()?;
/// for pe in 0..world.pes() {
///     ctx.atomic_set(arrived.at(world.pe()), 1, pe)?;
/// }
/// arrived.when(Cmp::Eq, 1).wait_all()?;
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy)]
#[must_use = "it does nothing until it is tested or waited for"]
pub struct When<'a, T> {
    place: Place<'a>,
    len: usize,
    cmp: Cmp,
    values: Values<'a, T>,
    skip: Option<&'a [bool]>,
    timeout: Option<Duration>,
}

#[derive(Clone, Copy)]
enum Values<'a, T> {
    One(T),
    Each(&'a [T]),
}

impl<T: Integer, M: Memory> Atomics<'_, T, M> {
    /// The condition that a word compares so with `value`.
    pub fn when(&self, cmp: Cmp, value: T) -> When<'_, T> {
        When {
            place: self.0.allocation.place(),
            len: self.len(),
            cmp,
            values: Values::One(value),
            skip: None,
            timeout: None,
        }
    }

    /// The condition that a word compares so with its own one of `values`: OpenSHMEM's vector forms.
    pub fn when_each<'a>(&'a self, cmp: Cmp, values: &'a [T]) -> When<'a, T> {
        When { values: Values::Each(values), ..self.when(cmp, T::ONE) }
    }
}

impl<'a, T: Integer> When<'a, T> {
    /// Leaves out each word whose entry in `skip` is true.
    pub fn skipping(self, skip: &'a [bool]) -> Self {
        Self { skip: Some(skip), ..self }
    }

    /// Makes each wait give up after `timeout`, with an error of kind
    /// [`TimedOut`](crate::ErrorKind::TimedOut).
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Whether every word meets the condition now.
    pub fn test_all(self) -> Result<bool> {
        self.with(Words::test_all)
    }

    /// The index of a word that meets the condition now. Over many calls, every such word has its turn.
    pub fn test_any(self) -> Result<Option<usize>> {
        self.with(Words::test_any)
    }

    /// The indices of the words that meet the condition now.
    pub fn test_some(self) -> Result<Vec<usize>> {
        let mut found = Vec::new();
        self.with(|words, condition| words.test_some(condition, &mut |index| found.push(index)))?;
        Ok(found)
    }

    /// Waits until each word has met the condition.
    #[track_caller]
    pub fn wait_all(self) -> Result<()> {
        let (value, skip) = self.by_index();
        self.words()?.wait_all(&self.condition(&value, &skip))
    }

    /// Waits until a word meets the condition, and gives its index. `None` if all are left out.
    #[track_caller]
    pub fn wait_any(self) -> Result<Option<usize>> {
        let (value, skip) = self.by_index();
        self.words()?.wait_any(&self.condition(&value, &skip))
    }

    /// Waits until a word meets the condition, and gives the indices of all that then do. There are
    /// none if all are left out.
    #[track_caller]
    pub fn wait_some(self) -> Result<Vec<usize>> {
        let ((value, skip), mut found) = (self.by_index(), Vec::new());
        self.words()?.wait_some(&self.condition(&value, &skip), &mut |index| found.push(index))?;
        Ok(found)
    }

    /// Serves only the `test_` methods. In a wait, the closure would hide the caller's line from a
    /// stall report.
    fn with<R>(self, test: impl FnOnce(Words<'a>, &Condition) -> Result<R>) -> Result<R> {
        let (value, skip) = self.by_index();
        test(self.words()?, &self.condition(&value, &skip))
    }

    fn condition<'c>(
        self,
        value: &'c dyn Fn(usize) -> u64,
        skip: &'c dyn Fn(usize) -> bool,
    ) -> Condition<'c> {
        Condition { cmp: self.cmp, value, skip, timeout: self.timeout }
    }

    fn by_index(self) -> (impl Fn(usize) -> u64, impl Fn(usize) -> bool) {
        let value = move |index: usize| match self.values {
            Values::One(value) => value.to_word(),
            Values::Each(values) => values[index].to_word(),
        };
        (value, move |index: usize| self.skip.is_some_and(|skip| skip[index]))
    }

    fn words(self) -> Result<Words<'a>> {
        let values = if let Values::Each(values) = self.values { Some(values.len()) } else { None };
        for (what, given) in
            [("values", values), ("entries to skip by", self.skip.map(<[bool]>::len))]
        {
            if let Some(given) = given.filter(|given| *given != self.len) {
                return Err(error!(
                    OutOfBounds,
                    "there are {given} {what} for {} words: give one for each", self.len
                ));
            }
        }
        Ok(Words {
            ep: self.place.ep,
            at: self.place.addr(),
            len: self.len,
            width: size_of::<T>(),
            signed: T::from_word(u64::MAX) < T::ONE,
        })
    }
}

impl<T> fmt::Debug for When<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("When")
            .field("len", &self.len)
            .field("cmp", &self.cmp)
            .finish_non_exhaustive()
    }
}
