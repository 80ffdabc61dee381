//! The one error type: a kind for programs, and a message that names the cause and the fix.

use std::fmt;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A PE number outside the job or the team.
    InvalidPe,
    /// An index or a range outside its allocation.
    OutOfBounds,
    /// Any other argument that cannot be right, such as a size that overflows.
    InvalidArgument,
    /// Host, GPU or pinned memory ran out, or a limit on it was reached.
    OutOfMemory,
    /// A stated limit on PEs, teams, contexts or segments was reached.
    Limit,
    /// PEs made different collective calls, or gave arguments that disagree.
    Mismatch,
    /// A malformed environment variable.
    Setting,
    /// The PEs could not form a job.
    Launch,
    /// The job has ended.
    Ended,
    /// This build or this machine lacks something: a feature, a driver, a GPU, a compiler.
    Unavailable,
    /// A GPU runtime refused a call.
    Gpu,
    /// MPI or a peer's message failed.
    Transport,
    /// The operating system refused a call.
    System,
    /// An error of the program's own, made with [`Error::new`].
    Other,
    /// A wait reached its time-out.
    TimedOut,
}

impl ErrorKind {
    const ALL: [Self; 15] = [
        Self::InvalidPe,
        Self::OutOfBounds,
        Self::InvalidArgument,
        Self::OutOfMemory,
        Self::Limit,
        Self::Mismatch,
        Self::Setting,
        Self::Launch,
        Self::Ended,
        Self::Unavailable,
        Self::Gpu,
        Self::Transport,
        Self::System,
        Self::Other,
        Self::TimedOut,
    ];

    /// The inverse of `kind as u8`, for errors that travel between PEs.
    #[doc(hidden)]
    pub fn from_code(code: u8) -> Self {
        Self::ALL.into_iter().find(|kind| *kind as u8 == code).unwrap_or(Self::Other)
    }
}

/// Why a call failed. It is one pointer wide, so a `Result` costs the fast path nothing.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// An error of `kind` that displays as `message`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// The same error, with what was being done put in front of its message.
    #[cold]
    #[must_use]
    pub fn context(self, doing: impl fmt::Display) -> Self {
        Self::new(self.kind(), format!("{doing}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

/// Shows the message, since this is what `fn main() -> Result<()>` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::System, error.to_string())
    }
}

/// Makes an [`Error`] from the name of an [`ErrorKind`] and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($format)+))
    };
}
