//! 200 tests, which rusty-fork runs in a process each.

use rusty_fork::rusty_fork_test;

seq_macro::seq!(N in 0..200 {
    rusty_fork_test! {
        #[test]
        fn forks_~N() {
            peers::fork_and_wait();
        }
    }
});
