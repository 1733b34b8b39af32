//! What `watch` and `cotenant` share: a user's command under a keeper, with signals passed on.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::libc::{c_int, siginfo_t};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::input::InputError;
use crate::keeper::{Answer, Keeper, Order, UserCommand};
use crate::sys::{Status, proc};
use crate::text;

/// Call this before any signal is handled. `words` is not empty.
pub fn user_command(mut words: Vec<OsString>) -> Result<UserCommand, InputError> {
    let program = words.remove(0);
    if which::which(&program).is_err() {
        let shown = text::shell_word(&program.to_string_lossy());
        return Err(InputError::new(format!(
            "cannot run {shown}: it is not found, or not executable"
        )));
    }
    let ignored = proc::status(nix::unistd::getpid()).map_or(0, |status| status.sigign);
    Ok(UserCommand { program, arguments: words, ignored })
}

/// As a shell gives it.
pub fn exit_status(status: Status) -> u8 {
    match status {
        Status::Exited(code) => code as u8,
        Status::Killed(signal) => 128 + signal as u8,
    }
}

/// Gives the keeper our standard input and output with `order`, and returns its last answer.
///
/// For each of the `handled` signals that we get, `on_signal` says which to send the command.
pub fn supervise(
    order: &Order,
    handled: &[c_int],
    mut on_signal: impl FnMut(&siginfo_t) -> Option<c_int>,
    mut on_warning: impl FnMut(crate::model::Finding),
) -> io::Result<Answer> {
    let (readable, alert) = UnixStream::pair()?;
    let mut signals = SignalDelivery::with_pipe(readable, alert, WithRawSiginfo, handled)?;
    let mut keeper = Keeper::start()?;
    let streams =
        [io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?];
    keeper.send(order, streams.into())?;
    loop {
        let answer = keeper.receive_unless(Some(signals.get_read().as_fd()))?;
        for signal in signals.pending().filter_map(|signal| on_signal(&signal)) {
            keeper.send(&Order::Signal(signal), Vec::new())?;
        }
        match answer {
            Some(Answer::Warning(finding)) => on_warning(*finding),
            Some(answer) => return Ok(answer),
            None => {}
        }
    }
}
