//! What the kernel says of another process's sockets.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_sock_diag::SockDiagMessage;
use netlink_packet_sock_diag::unix::{ShowFlags, StateFlags, UnixRequest, UnixResponse};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Pid;
use procfs::net::TcpState;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::process::PidfdGetfdFlags;

pub enum UnixSocket {
    /// To the socket with this inode.
    Connected(u64),
    Listening,
}

/// `None` for any other kind of socket, and for one in another network namespace.
pub fn unix_socket(inode: u64) -> Option<UnixSocket> {
    let answer = ask_kernel(inode.try_into().ok()?)?;
    if answer.header.state == netlink_packet_sock_diag::TCP_LISTEN {
        return Some(UnixSocket::Listening);
    }
    // A connection that has not been accepted yet has no inode at its other end.
    answer.peer().filter(|&peer| peer != 0).map(|peer| UnixSocket::Connected(peer.into()))
}

pub fn bound_path(inode: u64) -> Option<PathBuf> {
    procfs::net::unix().ok()?.into_iter().find(|socket| socket.inode == inode)?.path
}

/// sock_diag(7) needs no right over the socket's process.
fn ask_kernel(inode: u32) -> Option<Box<UnixResponse>> {
    const ANY_COOKIE: [u8; 8] = [0xff; 8];
    let (state_flags, show_flags) = (StateFlags::all(), ShowFlags::PEER);
    let request = UnixRequest { state_flags, inode, show_flags, cookie: ANY_COOKIE };
    let mut message = NetlinkMessage::from(SockDiagMessage::UnixRequest(request));
    message.header.flags = NLM_F_REQUEST;
    message.finalize();
    let mut buffer = [0; 1024];
    message.serialize(&mut buffer);
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let socket =
        rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol).ok()?;
    rustix::net::send(&socket, &buffer[..message.buffer_len()], SendFlags::empty()).ok()?;
    // The kernel has answered by the time that `send` returns.
    let (length, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::DONTWAIT).ok()?;
    match NetlinkMessage::deserialize(&buffer[..length]).ok()?.payload {
        NetlinkPayload::InnerMessage(SockDiagMessage::UnixResponse(answer)) => Some(answer),
        _ => None,
    }
}

/// Whether a socket has a timeout for reads or writes, asked of a copy of it. `None` where copies
/// are refused, as under Docker's default profile.
pub fn has_timeout(pid: Pid, descriptor: i32) -> Option<bool> {
    let flags = PidfdGetfdFlags::empty();
    let socket = rustix::process::pidfd_getfd(super::pidfd(pid)?, descriptor, flags).ok()?;
    let limits = [
        getsockopt(&socket, sockopt::ReceiveTimeout).ok()?,
        getsockopt(&socket, sockopt::SendTimeout).ok()?,
    ];
    Some(limits.iter().any(|limit| limit.tv_sec() != 0 || limit.tv_usec() != 0))
}

/// `link` is the path of a descriptor in `/proc`.
pub fn is_tcp(link: &str) -> bool {
    let mut protocol = [0; 32];
    rustix::fs::getxattr(link, "system.sockprotoname", &mut protocol[..]).is_ok()
        && protocol.starts_with(b"TCP")
}

#[derive(Clone, Copy, PartialEq)]
pub enum TcpSocket {
    Listening,
    /// To the socket with the inode `peer`. It is quiet if no data is under way, or waits to be read at this end.
    Connected {
        peer: u64,
        is_quiet: bool,
    },
}

/// The TCP sockets in the network namespace of a process, by inode. A connection whose other end
/// is elsewhere is left out. The kernel takes milliseconds to list them.
pub fn tcp_sockets(pid: Pid) -> HashMap<u64, TcpSocket> {
    let Ok(process) = procfs::process::Process::new(pid.as_raw()) else { return HashMap::new() };
    let all = Vec::from_iter([process.tcp(), process.tcp6()].into_iter().flatten().flatten());
    // A socket of IPv6 has another form of the address than its peer of IPv4.
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let connected = all.iter().filter(|it| it.state == TcpState::Established && it.inode != 0);
    let by_ends: HashMap<_, _> =
        connected.map(|it| ((plain(it.local_address), plain(it.remote_address)), it)).collect();
    let connections = by_ends.iter().filter_map(|(&(local, remote), own)| {
        let other = by_ends.get(&(remote, local))?;
        let is_quiet = [own.rx_queue, own.tx_queue, other.tx_queue] == [0; 3];
        Some((own.inode, TcpSocket::Connected { peer: other.inode, is_quiet }))
    });
    let listeners = all.iter().filter(|it| it.state == TcpState::Listen);
    listeners.map(|it| (it.inode, TcpSocket::Listening)).chain(connections).collect()
}
