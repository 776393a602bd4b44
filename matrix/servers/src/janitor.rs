//! Cleanup that happens however this process ends.
//!
//! Destructors do not run after Ctrl-C or SIGKILL, but the kernel still closes our pipes. A janitor is a shell that
//! waits for its pipe to close, and then runs its script.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

pub(crate) struct Janitor(Child);

impl Janitor {
    /// The script runs with `arguments` when the janitor is dropped, or this process dies.
    pub fn hire(script: &str, arguments: &[&OsStr]) -> io::Result<Self> {
        Command::new("sh")
            .args(["-c", &format!("trap '' HUP INT TERM; read -r _; {script}"), "stormbox-janitor"])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of a signal sent to our whole group.
            .process_group(0)
            .spawn()
            .map(Janitor)
    }

    /// The process group that the janitor leads. Its id cannot be reused before the janitor is dropped.
    pub fn group(&self) -> i32 {
        self.0.id().cast_signed()
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}
