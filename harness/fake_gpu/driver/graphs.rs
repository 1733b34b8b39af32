//! Graphs that are captured from streams. A graph is its work, in the order in which it was asked for.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use super::init;
use super::queue::{Capture, Work, lock};
use super::streams::{self, Handle};
use crate::status::*;

/// Both the captured graphs and the instantiated ones.
static GRAPHS: Mutex<BTreeMap<usize, Vec<Work>>> = Mutex::new(BTreeMap::new());

fn work_of(graph: usize) -> Result<Vec<Work>, Error> {
    init::check()?;
    lock(&GRAPHS).get(&graph).cloned().ok_or(INVALID_VALUE)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle) -> Status {
    let queue = streams::queue(stream)?;
    require(queue.capture().is_none(), ILLEGAL_STATE)?;
    queue
        .join(Arc::new(Mutex::new(Capture { graph: streams::new_handle(), ..Capture::default() })));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<usize>) -> Status {
    let capture = streams::queue(stream)?.capture().ok_or(ILLEGAL_STATE)?;
    let mut capture = lock(&capture);
    capture.has_ended = true;
    if capture.is_invalid {
        offer(graph, 0);
        return Err(CAPTURE_INVALIDATED);
    }
    lock(&GRAPHS).insert(capture.graph, std::mem::take(&mut capture.work));
    give(graph, capture.graph)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<c_int>) -> Status {
    let capture = streams::queue(stream)?.capture();
    // 0 is for no capture, 1 for a good one, and 2 for one that is spoilt.
    give(status, capture.map_or(0, |capture| 1 + c_int::from(lock(&capture).is_invalid)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo(stream: Handle, status: Out<c_int>, id: Out<usize>) -> Status {
    cuStreamGetCaptureInfo_v2(stream, status, id, None, None, None)
}

/// A graph has no nodes to depend on.
#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo_v2(
    stream: Handle,
    status: Out<c_int>,
    id: Out<usize>,
    graph: Out<usize>,
    nodes: Out<usize>,
    count: Out<usize>,
) -> Status {
    let handle = streams::queue(stream)?.capture().map_or(0, |capture| lock(&capture).graph);
    for (out, value) in [(id, handle), (graph, handle), (nodes, 0), (count, 0)] {
        offer(out, value);
    }
    cuStreamIsCapturing(stream, status)
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamGetCaptureInfo_v3(
    stream: Handle,
    status: Out<c_int>,
    id: Out<usize>,
    graph: Out<usize>,
    nodes: Out<usize>,
    edges: Out<usize>,
    count: Out<usize>,
) -> Status {
    offer(edges, 0);
    cuStreamGetCaptureInfo_v2(stream, status, id, graph, nodes, count)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(instance: Out<usize>, graph: usize) -> Status {
    let (work, new) = (work_of(graph)?, streams::new_handle());
    lock(&GRAPHS).insert(new, work);
    give(instance, new)
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(instance: usize, stream: Handle) -> Status {
    let queue = streams::queue(stream)?;
    work_of(instance)?.into_iter().for_each(|work| queue.submit(work));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: usize) -> Status {
    init::check()?;
    lock(&GRAPHS).remove(&graph).map(drop).ok_or(INVALID_VALUE)
}

/// Launches are not recorded, so no graph is said to be empty.
#[unsafe(no_mangle)]
extern "C" fn cuGraphGetNodes(graph: usize, nodes: usize, count: Out<usize>) -> Status {
    if nodes != 0 {
        return init::refuse(c"cuGraphGetNodes");
    }
    give(count, work_of(graph)?.len().max(1))
}
