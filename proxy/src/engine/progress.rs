//! What a poll finds.

/// What one poll found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// A request was served, or a transfer advanced.
    pub served: bool,
    /// A batch was sent, or a reply came.
    pub exchanged: bool,
    /// Something is under way that only polling will finish.
    pub busy: bool,
    /// The program had left a batch open.
    pub held_batches: bool,
    /// What the request sources found, if there are any.
    pub kernels: Option<Activity>,
}

/// What a [`RequestSource`](crate::RequestSource) found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Nothing, and nothing is expected: the proxy thread may sleep for about a millisecond.
    Idle,
    /// Nothing, but a kernel that the program launches is likely to make requests: the proxy thread
    /// sleeps only briefly.
    Likely,
    /// Nothing, but a kernel may make a request at any moment: the proxy thread keeps polling.
    Expecting,
    /// It submitted or completed something.
    Worked,
}
