//! The line from a pool and its kernels to their keeper.

use std::sync::{Arc, Mutex, PoisonError};

use crate::keeper::{Answer, Call, Interrupt, JobFailure, Keeper, Order, Response, Service};
use crate::model::{Error, ErrorKind, Finding, Identity, Traits};

pub struct Link {
    /// Once the keeper is lost, every call gets the reason.
    keeper: Mutex<Result<Keeper, Error>>,
    interrupt: Arc<Interrupt>,
    process: u32,
}

pub fn interrupted() -> Error {
    Error::new(ErrorKind::Setup, "interrupted")
}

fn unusable(error: std::io::Error) -> Error {
    let too_large = error.kind() == std::io::ErrorKind::InvalidData;
    Error::new(if too_large { ErrorKind::Input } else { ErrorKind::Setup }, error.to_string())
}

fn lost(finding: &Finding) -> Error {
    Error::of(Box::new(finding.clone()))
}

pub fn error_of(failure: &JobFailure) -> Error {
    match failure.lost_worker {
        true => lost(&failure.finding),
        false => Error::new(ErrorKind::Compiler, &failure.finding.detail),
    }
}

impl Link {
    pub fn open(
        service: Service,
        interrupt: Arc<Interrupt>,
    ) -> Result<(Link, Identity, Traits), Error> {
        let keeper = Mutex::new(Ok(Keeper::start().map_err(unusable)?));
        let link = Link { keeper, interrupt, process: std::process::id() };
        match link.exchange(&Order::Serve(Box::new(service)), true) {
            Ok(Some(Response::Opened(identity, traits))) => Ok((link, identity, traits)),
            Ok(other) => unreachable!("a pool was opened with {other:?}"),
            Err(error) => Err(error.with_kind(ErrorKind::Setup)),
        }
    }

    /// For the calls that get no response.
    pub fn tell(&self, call: Call) -> Result<(), Error> {
        self.exchange(&Order::Call(Box::new(call)), false).map(drop)
    }

    pub fn ask(&self, call: Call) -> Result<Response, Error> {
        Ok(self.exchange(&Order::Call(Box::new(call)), true)?.expect("a response was awaited"))
    }

    fn exchange(&self, order: &Order, responds: bool) -> Result<Option<Response>, Error> {
        // Before the lock, which a thread that the fork lost may hold.
        if self.process != std::process::id() {
            let why =
                "this pool belongs to the process that opened it; a forked child needs its own";
            return Err(Error::new(ErrorKind::Setup, why));
        }
        let mut state = self.keeper.lock().unwrap_or_else(PoisonError::into_inner);
        let keeper = state.as_mut().map_err(|error| error.clone())?;
        keeper.send(order, Vec::new()).map_err(unusable)?;
        if !responds {
            return Ok(None);
        }
        let error = match keeper.receive(&self.interrupt) {
            Ok(Some(Answer::Response(response))) => return Ok(Some(*response)),
            Ok(Some(Answer::Refused(finding))) => {
                return Err(Error::new(ErrorKind::Compiler, finding.detail));
            }
            Ok(Some(Answer::Closed(finding))) => lost(&finding),
            Ok(Some(Answer::Failed(why))) => Error::new(ErrorKind::Setup, why),
            Ok(Some(other)) => unreachable!("a call was answered with {other:?}"),
            Ok(None) => interrupted(),
            Err(error) => unusable(error),
        };
        *state = Err(error.clone());
        Err(error)
    }
}
