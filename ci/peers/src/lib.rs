//! The work that every peer does in each of its isolated processes.

/// Forks a child that exits at once, and checks its status.
pub fn fork_and_wait() {
    let mut status = -1;
    // SAFETY: the child only calls `_exit`, and `status` is a live integer.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(0);
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}
