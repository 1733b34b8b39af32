//! 200 plain tests, which nextest runs in a process each.

seq_macro::seq!(N in 0..200 {
    #[test]
    fn forks_~N() {
        peers::fork_and_wait();
    }
});
