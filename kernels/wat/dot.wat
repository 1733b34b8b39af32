;; o = a @ a + variant, on a 16x16 matrix of floats. The parameters are byte offsets.
(module
  (memory (export "memory") 1)
  (func $at (param $matrix i32) (param $row i32) (param $column i32) (result i32)
    (i32.add (local.get $matrix)
      (i32.add (i32.mul (local.get $row) (i32.const 64))
               (i32.mul (local.get $column) (i32.const 4)))))
  (func (export "dot") (param $a i32) (param $o i32)
    (local $cell i32) (local $row i32) (local $column i32) (local $k i32) (local $sum f32)
    (loop $cells
      (local.set $row (i32.div_u (local.get $cell) (i32.const 16)))
      (local.set $column (i32.rem_u (local.get $cell) (i32.const 16)))
      (local.set $sum (f32.const FORKCHECK_VARIANT))
      (local.set $k (i32.const 0))
      (loop $terms
        (local.set $sum
          (f32.add (local.get $sum)
            (f32.mul
              (f32.load (call $at (local.get $a) (local.get $row) (local.get $k)))
              (f32.load (call $at (local.get $a) (local.get $k) (local.get $column))))))
        (local.set $k (i32.add (local.get $k) (i32.const 1)))
        (br_if $terms (i32.lt_u (local.get $k) (i32.const 16))))
      (f32.store (call $at (local.get $o) (local.get $row) (local.get $column)) (local.get $sum))
      (local.set $cell (i32.add (local.get $cell) (i32.const 1)))
      (br_if $cells (i32.lt_u (local.get $cell) (i32.const 256))))))
