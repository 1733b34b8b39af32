;; o = a - b * (777 + variant), on 32 floats. The parameters are byte offsets.
(module
  (memory (export "memory") 1)
  (func (export "sub") (param $a i32) (param $b i32) (param $o i32)
    (local $at i32)
    (loop $next
      (f32.store (i32.add (local.get $o) (local.get $at))
        (f32.sub
          (f32.load (i32.add (local.get $a) (local.get $at)))
          (f32.mul
            (f32.load (i32.add (local.get $b) (local.get $at)))
            (f32.add (f32.const 777) (f32.const FORKCHECK_VARIANT)))))
      (local.set $at (i32.add (local.get $at) (i32.const 4)))
      (br_if $next (i32.lt_u (local.get $at) (i32.const 128))))))
