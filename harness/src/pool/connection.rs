//! The caller's side of a pool's keeper, with each response in its own type.

use std::sync::{Mutex, PoisonError};

use serde::de::DeserializeOwned;

use super::job::{Call, KernelCall, KernelNews, PoolJob, Response};
use crate::model::{Error, ErrorKind, Finding, Identity, Kernel, Traits};
use crate::protocol::UserFiles;
use crate::protocol::{Answer, Handle, Keeper};
use crate::targets::agents::{Built, JobFailure};

pub struct PoolConnection {
    /// Once the keeper is lost, every call gets the reason.
    keeper: Mutex<Result<Keeper, Error>>,
    process: u32,
}

fn unusable(error: std::io::Error) -> Error {
    let too_large = error.kind() == std::io::ErrorKind::InvalidData;
    Error::new(if too_large { ErrorKind::Input } else { ErrorKind::Setup }, error.to_string())
}

impl From<JobFailure> for Error {
    fn from(failure: JobFailure) -> Error {
        match failure.lost_worker {
            true => Error::of(failure.finding),
            false => Error::new(ErrorKind::Compiler, failure.finding.detail),
        }
    }
}

impl PoolConnection {
    pub fn open(job: &PoolJob) -> Result<(PoolConnection, Identity, Traits), Error> {
        let keeper = Mutex::new(Ok(Keeper::start().map_err(unusable)?));
        let connection = PoolConnection { keeper, process: std::process::id() };
        let opened = connection
            .exchange(|keeper| keeper.begin(job, &UserFiles::Unguarded, Vec::new()), receive);
        let (identity, traits) = opened.map_err(|error| error.with_kind(ErrorKind::Setup))?;
        Ok((connection, identity, traits))
    }

    pub fn submit(&self, number: u64, kernel: Kernel) -> Result<(), Error> {
        self.exchange(|keeper| keeper.send(&Call::Submit(number, Box::new(kernel))), |_| Ok(Ok(())))
    }

    /// Waits for the next compile to end. One must be outstanding.
    pub fn next_built(&self) -> Result<(u64, Built), Error> {
        self.exchange(|keeper| keeper.send(&Call::Next), receive)
    }

    pub fn on_kernel(&self, call: KernelCall) -> Result<KernelNews, Error> {
        self.exchange(|keeper| keeper.send(&Call::OnKernel(call)), receive)
    }

    pub fn forget(&self, handle: Handle) -> Result<(), Error> {
        self.exchange(|keeper| keeper.send(&Call::Forget(handle)), |_| Ok(Ok(())))
    }

    /// An error from `receive` ends the pool.
    fn exchange<T>(
        &self,
        send: impl FnOnce(&mut Keeper) -> std::io::Result<()>,
        receive: impl FnOnce(&mut Keeper) -> Result<Response<T>, Error>,
    ) -> Result<T, Error> {
        // Before the lock, which a thread that the fork lost may hold.
        if self.process != std::process::id() {
            let why =
                "this pool belongs to the process that opened it; a forked child needs its own";
            return Err(Error::new(ErrorKind::Setup, why));
        }
        let mut state = self.keeper.lock().unwrap_or_else(PoisonError::into_inner);
        let keeper = state.as_mut().map_err(|error| error.clone())?;
        send(keeper).map_err(unusable)?;
        let response = receive(keeper).inspect_err(|error| *state = Err(error.clone()))?;
        response.map_err(|finding| Error::new(ErrorKind::Compiler, finding.detail))
    }
}

fn receive<T: DeserializeOwned>(keeper: &mut Keeper) -> Result<Response<T>, Error> {
    match keeper.receive::<Answer<Response<T>, Box<Finding>>>() {
        Ok(Answer::Update(response)) => Ok(response),
        Ok(Answer::Done { output, .. }) => Err(Error::of(output)),
        Ok(Answer::Failed(why)) => Err(Error::new(ErrorKind::Setup, why)),
        Err(error) => Err(Error::new(ErrorKind::Setup, error.why())),
    }
}
