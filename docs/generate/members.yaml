# The members of public classes that users are meant to see. The reference shows only these, and
# tests/compatibility pins them, with constructors and special methods. All others may change.
# A member is listed under the first public class that has it.
Checkpoints: [resume, save, save_model]
DType: [bool, uint8, int32, int64, float16, bfloat16, float32, float64, is_float, is_half, itemsize, numpy]
Loss: [values, weights, metrics]
LossScaler: [step, scale, skipped]
Placement: [of, batch_size, first, count, samples, micro_batches]
Result: [model, out, summary]
Stopped: [code]
Task: [loss, evaluate, predict, sample, best_by, takes_mixed_labels]
Tensor:
  [shape, dtype, ndim, size, T, numpy, item, astype, reshape, transpose, broadcast_to,
   sum, mean, max, min, argmax, argmin, all, any]
Variable: [assign, move_towards, zeros]

Communicator:
  [rank, size, local_rank, local_size, all_reduce, reduce, reduce_scatter, all_gather,
   all_gather_objects, broadcast, broadcast_object, barrier, split, ask, granted, agreed, abort]

Dataset: [name, train, val, description, shape, classes, class_names, mean, std, measure]
Sampler: [indices, order, batch_size, steps_per_epoch]
Split: [inputs, labels]

Network: [outputs, input_shapes]

Module:
  [parameters, all_parameters, variables, modules, state, load_state, freeze, unfreeze,
   eval, train, reseed]
KVCache: [capacity, length]
LayerCall: [name, module, shape]
SequenceLayout: [positions, attend]
Sequential: [layers]
# The variables of layers, whose names are also those in a model's file.
BatchNorm: [weight, bias, running_mean, running_var]
Conv: [weight, bias]
Deconv: [weight, bias]
Embedding: [weight]
GroupNorm: [weight, bias]
InstanceNorm: [weight, bias]
LayerNorm: [weight, bias]
Linear: [weight, bias]
LoRALinear: [lora_A, lora_B, merged_weight]
MultiHeadAttention: [in_proj_weight, in_proj_bias, out_proj]
PReLU: [weight]
RMSNorm: [weight]
Whiten: [weight, bias, calibrate]

Optimizer:
  [update, rate, steps, averaged, averages, variables, parameters, settings,
   apply, descend, with_decay, zeros_for]
Schedule: [total_steps, warmup_steps]
