//! Where the weights of a recurrent network lie in its one buffer, which PyTorch asks cuDNN.
//!
//! Each direction of each layer has its matrices, and then their biases.

use std::ffi::c_int;

use super::object::{Network, Object};
use crate::status::*;

impl Network {
    /// The rows and columns of each matrix of one direction of a layer.
    fn matrices(&self, part: usize) -> Vec<[usize; 2]> {
        let input = if part < self.directions { self.input } else { self.output * self.directions };
        let mut all =
            [vec![[self.hidden, input]; self.gates], vec![[self.hidden, self.output]; self.gates]]
                .concat();
        all.extend((self.output < self.hidden).then_some([self.output, self.hidden]));
        all
    }

    /// The number of elements before a direction of a layer.
    fn start_of(&self, part: usize) -> usize {
        (0..part)
            .map(|earlier| elements(&self.matrices(earlier)) + 2 * self.gates * self.hidden)
            .sum()
    }
}

fn elements(matrices: &[[usize; 2]]) -> usize {
    matrices.iter().map(|[rows, columns]| rows * columns).sum()
}

fn element_size(descriptor: &Object) -> usize {
    const FLOAT: c_int = 0;
    const DOUBLE: c_int = 1;
    match descriptor.element {
        FLOAT => 4,
        DOUBLE => 8,
        _ => 2,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetRNNDescriptor_v8(
    descriptor: &mut Object,
    _algorithm: c_int,
    cell: c_int,
    _biases: c_int,
    is_bidirectional: c_int,
    _input_mode: c_int,
    element: c_int,
    _precision: c_int,
    _math: c_int,
    input: c_int,
    hidden: c_int,
    projection: c_int,
    layers: c_int,
) -> Status {
    const LSTM: c_int = 2;
    const GRU: c_int = 3;
    descriptor.element = element;
    descriptor.network = Network {
        gates: match cell {
            LSTM => 4,
            GRU => 3,
            _ => 1,
        },
        directions: 1 + is_bidirectional as usize,
        layers: layers as usize,
        input: input as usize,
        hidden: hidden as usize,
        output: if projection > 0 { projection } else { hidden } as usize,
    };
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetRNNWeightSpaceSize(
    _handle: usize,
    descriptor: &Object,
    size: Out<usize>,
) -> Status {
    let network = descriptor.network;
    give(size, network.start_of(network.layers * network.directions) * element_size(descriptor))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetRNNWeightParams(
    _handle: usize,
    descriptor: &Object,
    part: c_int,
    _size: usize,
    buffer: usize,
    index: c_int,
    matrix: Option<&mut Object>,
    matrix_address: Out<usize>,
    bias: Option<&mut Object>,
    bias_address: Out<usize>,
) -> Status {
    let (network, index) = (descriptor.network, index as usize);
    let (start, matrices) = (network.start_of(part as usize), network.matrices(part as usize));
    let [rows, columns] = *matrices.get(index).ok_or(error(2000))?;
    let describe = |tensor: Option<&mut Object>, columns: usize| {
        if let Some(tensor) = tensor {
            (tensor.element, tensor.sizes) =
                (descriptor.element, vec![1, rows as c_int, columns as c_int]);
        }
    };
    describe(matrix, columns);
    describe(bias, 1);
    let address = |offset: usize| buffer + (start + offset) * element_size(descriptor);
    offer(matrix_address, address(elements(&matrices[..index])));
    offer(bias_address, address(elements(&matrices) + index * network.hidden));
    Ok(())
}

/// Only for a descriptor that the function above has filled.
#[unsafe(no_mangle)]
extern "C" fn cudnnGetTensorNdDescriptor(
    tensor: &Object,
    wanted: c_int,
    element: Out<c_int>,
    count: Out<c_int>,
    sizes: Out<[c_int; 3]>,
    strides: Out<[c_int; 3]>,
) -> Status {
    let (&[first, rows, columns], 3..) = (&*tensor.sizes, wanted) else {
        return super::object::Library::Cudnn.refuse(c"cudnnGetTensorNdDescriptor");
    };
    offer(strides, [rows * columns, columns, 1]);
    give(element, tensor.element)?;
    give(count, 3)?;
    give(sizes, [first, rows, columns])
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetRNNTempSpaceSizes(
    _handle: usize,
    _descriptor: usize,
    _mode: c_int,
    _input: usize,
    workspace: Out<usize>,
    reserve: Out<usize>,
) -> Status {
    offer(workspace, 0);
    offer(reserve, 0);
    Ok(())
}
