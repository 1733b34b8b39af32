;; Does nothing. The exported constant makes each variant a module of its own.
(module
  (memory (export "memory") 1)
  (global (export "variant") i32 (i32.const FORKCHECK_VARIANT))
  (func (export "empty")))
