//! Runs the matrix as a user would, in a folder of its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

pub struct Desk {
    pub folder: TempDir,
}

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Desk {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        // Servers run as another user, and keep their data in it.
        for path in [folder.path().to_owned(), folder.path().join("tmp")] {
            fs::create_dir_all(&path).unwrap();
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
        Self { folder }
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.folder.path().join(path)).unwrap()
    }

    /// Arguments are separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stormbox-matrix"));
        command.args(arguments.split(' ')).arg("--json").current_dir(&self.folder);
        command.env("TMPDIR", self.folder.path().join("tmp"));
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.command(arguments).output().unwrap().into()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }
}

impl Ran {
    /// The cells of the JSON report, of a run that must have ended with `status`.
    #[track_caller]
    pub fn cells(&self, status: i32) -> Value {
        assert_eq!(self.status, Some(status), "{}{}", self.stderr, self.stdout);
        let report: Value = serde_json::from_str(self.stdout.lines().last().unwrap()).unwrap();
        report["cells"].clone()
    }
}
