//! What a process has used, as Linux counts it.

use std::fs;

use stormbox_servers::children_of;

/// The unit of `/proc/PID/stat`, which is the same on every architecture in use.
const TICKS_PER_SECOND: f64 = 100.0;

/// The CPU time of a process and all of its descendants, living or dead.
pub fn cpu_seconds(process: u32) -> Option<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // After the name, which may hold spaces: utime, stime, cutime and cstime.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
    let ticks: f64 = times.filter_map(|ticks| ticks.parse::<f64>().ok()).sum();
    // Listing children takes a read for each thread, and the servers that have many start none.
    let threads = stat.rsplit_once(')')?.1.split_whitespace().nth(17)?;
    let children = if threads == "1" { children_of(process) } else { Vec::new() };
    Some(ticks / TICKS_PER_SECOND + children.into_iter().filter_map(cpu_seconds).sum::<f64>())
}

/// The peak resident set of a living process, in millions of bytes.
pub fn peak_megabytes(process: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0 / 1e6)
}
