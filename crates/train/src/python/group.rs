//! A process that can't outlive pistar, and neither can those that it starts.

use std::io;
use std::process::{Child, Command, ExitStatus};

pub struct ProcessGroup {
    pub process: Child,
    /// Leads the group, and kills all of it once its input closes. That happens however pistar ends.
    watchdog: Option<Child>,
}

impl ProcessGroup {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let mut watchdog = start_watchdog(command)?;
        match command.spawn() {
            Ok(process) => Ok(Self { process, watchdog }),
            Err(cause) => {
                release(&mut watchdog)?;
                Err(cause)
            }
        }
    }

    /// Gives the status of the process, which may have ended by itself.
    pub fn kill(&mut self) -> io::Result<ExitStatus> {
        release(&mut self.watchdog)?;
        self.process.kill()?;
        self.process.wait()
    }
}

fn release(watchdog: &mut Option<Child>) -> io::Result<()> {
    // Waiting closes its input first.
    watchdog.take().map_or(Ok(()), |mut watchdog| watchdog.wait().map(drop))
}

/// Also puts `command` in the watchdog's group, which a terminal's Ctrl-C doesn't reach.
#[cfg(unix)]
fn start_watchdog(command: &mut Command) -> io::Result<Option<Child>> {
    use std::os::unix::process::CommandExt;
    use std::process::Stdio;

    const SCRIPT: &str = "trap '' HUP INT TERM; read -r line; kill -s KILL 0";
    let watchdog = Command::new("/bin/sh")
        .args(["-c", SCRIPT])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .map_err(|cause| io::Error::other(format!("it needs /bin/sh: {cause}")))?;
    command.process_group(watchdog.id() as i32);
    Ok(Some(watchdog))
}

#[cfg(not(unix))]
fn start_watchdog(_: &mut Command) -> io::Result<Option<Child>> {
    Ok(None)
}
