//! The process's one job, as the entry points see it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use oxshmem::Result;
use oxshmem::sys::{CONTROL_SEGMENT, Mapping, Runtime, Segment, TEAM_SLOTS};
use oxshmem_proxy::MAX_CONTEXTS;

use super::context::{Ctx, DEFAULT};
use super::handles::Handles;
use super::ranges::FirstRanges;
use super::shortcut;
use super::team::{SHARED, Team, WORLD};

static JOB: AtomicPtr<Job> = AtomicPtr::new(std::ptr::null_mut());
/// This PE and the number of PEs in the latest job.
static LAST_PE_AND_PES: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// The job of the PE from which this process was forked. It is kept so that it shows as no leak.
static PARENTS_JOB: AtomicPtr<Job> = AtomicPtr::new(std::ptr::null_mut());

/// The program's variables, as the job has them.
pub struct Variables<'a> {
    pub segments: Vec<&'a Segment>,
    /// Other PEs' copies of those.
    pub mappings: Vec<Mapping>,
    pub is_one_program: bool,
}

/// Fields drop in order. The `'static` borrows in them are of `owner`.
pub struct Job {
    pub ranges: FirstRanges,
    pub default: Ctx,
    pub contexts: Handles<Ctx>,
    pub teams: Handles<Team>,
    #[cfg(feature = "gpu")]
    pub gpu: super::gpu::GpuState,
    pub rt: &'static Runtime,
    pub owner: Arc<Runtime>,
    /// Whether every PE runs the same executable.
    pub is_one_program: bool,
    /// The neighbours' variables.
    _mappings: Vec<Mapping>,
}

impl Job {
    /// Collective: sets up the C library's side of a job that has started.
    /// `share_variables` adds the segments that hold the program's variables.
    pub fn open(
        owner: Arc<Runtime>,
        share_variables: fn(&Runtime) -> Result<Variables<'_>>,
    ) -> Result<()> {
        // SAFETY: the job holds `owner` for longer than its other fields, and nothing else keeps this.
        let rt: &'static Runtime = unsafe { &*Arc::as_ptr(&owner) };
        let Variables { segments: variables, mappings, is_one_program } = share_variables(rt)?;
        let teams = Handles::new(WORLD..SHARED + 1, TEAM_SLOTS);
        let default = Ctx::new(&owner, WORLD, &rt.world())?;
        for group in [rt.world(), rt.shared()] {
            teams.insert(Team::new(group, 0), true);
        }
        let ranges = FirstRanges::new(rt, variables);
        let contexts = Handles::new(DEFAULT + 1..shortcut::CONTEXTS, MAX_CONTEXTS);
        let job = Self {
            ranges,
            default,
            contexts,
            teams,
            #[cfg(feature = "gpu")]
            gpu: Default::default(),
            rt,
            owner,
            is_one_program,
            _mappings: mappings,
        };
        LAST_PE_AND_PES[0].store(rt.me(), Relaxed);
        LAST_PE_AND_PES[1].store(rt.pes(), Relaxed);
        JOB.store(Box::into_raw(Box::new(job)), Release);
        shortcut::enable(DEFAULT, rt.pes());
        Ok(())
    }

    /// Collective: ends the job. Its memory stays mapped until the box is dropped.
    ///
    /// # Safety
    /// This is the current job, and no other thread is in a call.
    pub unsafe fn close(&self) -> Result<Box<Self>> {
        shortcut::close();
        // SAFETY: the caller's promise.
        unsafe { (self.contexts.clear(), self.teams.clear()) };
        self.default.get().quiet()?;
        self.owner.finish()?;
        // SAFETY: `open` made the box.
        Ok(unsafe { Box::from_raw(JOB.swap(std::ptr::null_mut(), Acquire)) })
    }

    /// The segment and offset of a symmetric address.
    pub fn locate(&self, pointer: *const u8) -> Option<(&'static Segment, usize)> {
        let found = self.rt.segments.find(pointer.addr(), self.rt.me());
        found.filter(|(segment, _)| segment.id() != CONTROL_SEGMENT)
    }

    /// # Safety
    /// Nothing else uses the context.
    pub unsafe fn destroy_context(&self, handle: usize) {
        shortcut::enable(handle, 0);
        // SAFETY: the caller's promise.
        unsafe { self.contexts.remove(handle) }
    }
}

#[inline(always)]
pub fn current() -> Option<&'static Job> {
    // SAFETY: the job is freed only by the last shmem_finalize, which no other call may overlap.
    unsafe { JOB.load(Acquire).as_ref() }
}

pub fn last_pe_and_pes() -> Option<(usize, usize)> {
    Some((LAST_PE_AND_PES[0].load(Relaxed), LAST_PE_AND_PES[1].load(Relaxed)))
        .filter(|(_, pes)| *pes > 0)
}

/// Keeps a closed job's memory until the process ends, where it shows as no leak.
pub fn keep(job: Box<Job>) {
    static KEPT: AtomicPtr<Job> = AtomicPtr::new(std::ptr::null_mut());
    std::hint::black_box(&KEPT).store(Box::into_raw(job), Relaxed);
}

/// In a forked child: forgets the parent's job.
pub fn forget_parents_job() {
    let job = JOB.swap(std::ptr::null_mut(), Relaxed);
    if !job.is_null() {
        shortcut::close();
        PARENTS_JOB.store(job, Relaxed);
    }
}

pub fn is_forked_child() -> bool {
    !PARENTS_JOB.load(Relaxed).is_null()
}
