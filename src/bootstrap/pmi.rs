//! A client of the PMI-1 wire protocol (Flux's RFC 13), which MPICH's `mpiexec`, Flux and
//! `srun --mpi=pmi2` serve: by an inherited socket, `PMI_FD`, or at a port, `PMI_PORT`.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use oxshmem_core::settings::{number, read};
use oxshmem_core::{Error, Result, error};

use super::identity::text;
use super::store::{KEY, Store};

/// A connection to the launcher.
pub struct Pmi {
    /// An inherited socket may be of another family, but only reads, writes and time-outs are used.
    server: BufReader<TcpStream>,
    place: (usize, usize),
    timeout: Duration,
}

impl Pmi {
    /// Whether the launcher serves it.
    pub fn is_offered() -> bool {
        text("PMI_FD").or_else(|| text("PMI_PORT")).is_some()
    }

    /// `place` is the rank and the size, if the launcher's variables tell.
    pub fn open(place: Option<(usize, usize)>, timeout: Duration) -> Result<Self> {
        let inherited =
            read("PMI_FD", |text| number(text)?.try_into().map_err(|_| "too large".into()))?;
        let server = match inherited {
            // SAFETY: it is only duplicated, which fails if it is not open.
            Some(fd) => unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned().map(Into::into),
            None => TcpStream::connect(text("PMI_PORT").unwrap_or_default()),
        };
        let server = server.map_err(broken)?;
        // That also fails if the descriptor has become a file of the program's.
        server.set_read_timeout(Some(timeout)).map_err(broken)?;
        let mut pmi = Self { server: BufReader::new(server), place: (0, 0), timeout };
        pmi.place = match inherited {
            Some(_) => {
                place.ok_or_else(|| error!(Setting, "PMI_FD is set, and PMI_SIZE is not"))?
            }
            None => pmi.ask_place()?,
        };
        pmi.ask("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        Ok(pmi)
    }

    /// At a port, the server follows its acknowledgement with the size, the rank and a debug level.
    fn ask_place(&mut self) -> Result<(usize, usize)> {
        let id = read("PMI_ID", number)?
            .ok_or_else(|| error!(Setting, "PMI_PORT is set, and PMI_ID is not"))?;
        self.ask(&format!("cmd=initack pmiid={id}"), "initack")?;
        let settings = [self.reply("set")?, self.reply("set")?, self.reply("set")?].join(" ");
        let read = |name| field(&settings, name).and_then(|value| value.parse().ok());
        let place = read("rank").zip(read("size")).filter(|(rank, size)| rank < size);
        place.ok_or_else(|| broken(format_args!("it gives no rank in {settings:?}")))
    }

    fn ask(&mut self, request: &str, reply: &str) -> Result<String> {
        self.server.get_mut().write_all(format!("{request}\n").as_bytes()).map_err(broken)?;
        self.reply(reply)
    }

    fn reply(&mut self, command: &str) -> Result<String> {
        let mut line = String::new();
        match self.server.read_line(&mut line) {
            Ok(0) => Err(broken("it has closed the connection")),
            Ok(_)
                if field(&line, "cmd") == Some(command)
                    && field(&line, "rc").is_none_or(|rc| rc == "0") =>
            {
                Ok(line)
            }
            Ok(_) => Err(broken(format_args!("for {command}, it says {:?}", line.trim()))),
            Err(why) if why.kind() == ErrorKind::WouldBlock => Err(error!(
                Launch,
                "some ranks did not join within {:?}: check that every process of the job starts \
                 oxshmem, or raise OXSHMEM_JOIN_SECONDS",
                self.timeout
            )),
            Err(why) => Err(broken(why)),
        }
    }
}

impl Store for Pmi {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    fn broadcast(mut self: Box<Self>, value: Option<String>) -> Result<String> {
        let named = self.ask("cmd=get_my_kvsname", "my_kvsname")?;
        let key = format!(
            "kvsname={} key={}",
            field(&named, "kvsname").unwrap_or_default(),
            KEY.to_string_lossy()
        );
        if let Some(value) = &value {
            self.ask(&format!("cmd=put {key} value={value}"), "put_result")?;
        }
        self.ask("cmd=barrier_in", "barrier_out")?;
        let got = self.ask(&format!("cmd=get {key}"), "get_result")?;
        // A launcher takes an exit without this for a failure.
        self.ask("cmd=finalize", "finalize_ack")?;
        Ok(field(&got, "value").unwrap_or_default().into())
    }
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

fn broken(why: impl std::fmt::Display) -> Error {
    error!(
        Launch,
        "cannot use the launcher's PMI server ({why}), which serves one program of each rank: have the \
         launcher start this one directly, or set OXSHMEM_ADDRESS and OXSHMEM_JOB"
    )
}
