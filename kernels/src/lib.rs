//! The built-in kernels of forkcheck in each language, and their plain Rust references.
//!
//! This crate is a part of `forkcheck`, which is the one to depend on.

/// The word in a kernel's source that stands for its variant number.
pub const VARIANT: &str = "FORKCHECK_VARIANT";

/// The name and text of the header that the CUDA kernels include.
pub const CUDA_HEADER: (&str, &str) = ("forkcheck.cuh", include_str!("../cuda/forkcheck.cuh"));

/// The name and text of the Python module that holds the Triton kernels.
pub const TRITON_MODULE: (&str, &str) =
    ("forkcheck_kernels.py", include_str!("../triton/forkcheck_kernels.py"));

/// The CUDA source of the kernel that keeps multiprocessors busy.
pub const BUSY: &str = include_str!("../cuda/busy.cu");

const SIDE: usize = 16;

/// A built-in kernel. It takes a pointer for each input, then one for the output if it has any.
#[derive(Debug)]
#[non_exhaustive]
pub struct Builtin {
    /// Its name in cases, and the name of its entry point.
    pub name: &'static str,
    /// Its source in the WebAssembly text format.
    pub wat: &'static str,
    /// Its source in CUDA C++.
    pub cuda: &'static str,
    /// How many floats it writes.
    pub output: usize,
    inputs: &'static [usize],
    formula: fn(&[Vec<f32>], f32, usize) -> f32,
}

/// Every built-in kernel.
pub static ALL: &[Builtin] = &[
    Builtin {
        name: "empty",
        wat: include_str!("../wat/empty.wat"),
        cuda: include_str!("../cuda/empty.cu"),
        output: 0,
        inputs: &[],
        formula: |_, _, _| 0.0,
    },
    Builtin {
        name: "sub",
        wat: include_str!("../wat/sub.wat"),
        cuda: include_str!("../cuda/sub.cu"),
        output: 32,
        inputs: &[32, 32],
        formula: |inputs, variant, i| inputs[0][i] - inputs[1][i] * (777.0 + variant),
    },
    Builtin {
        name: "dot",
        wat: include_str!("../wat/dot.wat"),
        cuda: include_str!("../cuda/dot.cu"),
        output: SIDE * SIDE,
        inputs: &[SIDE * SIDE],
        formula: |inputs, variant, cell| {
            let (a, row, column) = (&inputs[0], cell / SIDE, cell % SIDE);
            let terms = (0..SIDE).map(|k| a[row * SIDE + k] * a[k * SIDE + column]);
            terms.fold(variant, |sum, term| sum + term)
        },
    },
];

/// The built-in kernel of this name.
pub fn find(name: &str) -> Option<&'static Builtin> {
    ALL.iter().find(|kernel| kernel.name == name)
}

impl Builtin {
    /// Pseudo-random inputs, the same for the same variant.
    ///
    /// They are whole numbers from 1 to 32, so results are exact in any order of summing, with
    /// fused multiplies and in TF32. No tolerance is needed, and none can hide a wrong result.
    pub fn inputs(&self, variant: u32) -> Vec<Vec<f32>> {
        let mut state = variant;
        let mut next = || {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (1 + (state >> 27)) as f32
        };
        let fill = |&length| (0..length).map(|_| next()).collect();
        self.inputs.iter().map(fill).collect()
    }

    /// The inputs, and then the output if there is one. That is all NaN, so that a kernel that
    /// writes nothing cannot pass.
    pub fn buffers(&self, variant: u32) -> Vec<Vec<f32>> {
        let output = (self.output > 0).then(|| vec![f32::NAN; self.output]);
        self.inputs(variant).into_iter().chain(output).collect()
    }

    /// The right output for [`Self::inputs`].
    pub fn reference(&self, variant: u32) -> Vec<f32> {
        let inputs = self.inputs(variant);
        (0..self.output).map(|i| (self.formula)(&inputs, variant as f32, i)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_match_worked_examples() {
        let sub = find("sub").unwrap().formula;
        assert_eq!(sub(&[vec![5.0], vec![2.0]], 3.0, 0), 5.0 - 1560.0);
        let ramp = (0..256).map(|i| i as f32).collect();
        // Row 0 is k and column 1 is 16k + 1, so the cell is 16 * 1240 + 120.
        assert_eq!((find("dot").unwrap().formula)(&[ramp], 7.0, 1), 19_967.0);
    }

    #[test]
    fn every_source_changes_with_its_variant() {
        for kernel in ALL {
            assert!(kernel.wat.contains(VARIANT) && kernel.cuda.contains(VARIANT));
            assert!(kernel.output == 0 || kernel.reference(0) != kernel.reference(1));
        }
    }
}
